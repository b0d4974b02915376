//! What the controller says of a node. src/remote/ferrotrace_reply.erl writes it.

use std::sync::Arc;

use ferrotrace_format::Term;
use serde::Serialize;

pub enum Message {
    /// Its trace has begun.
    Started {
        functions: u64,
        /// What a command that prints says before the first event.
        opening: Vec<String>,
    },
    /// The next bytes of its trace.
    Bytes(Box<[u8]>),
    Notice(String),
    /// Its whole name, which was not known.
    Named(String),
    Outcome(Outcome),
    /// The last message.
    Done,
}

/// What a command has made of a node.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Failed {
        error: String,
        /// What had arrived of its trace before that.
        #[serde(skip_serializing_if = "Option::is_none")]
        file: Option<String>,
        /// Whether the node's own state has kept the command out.
        #[serde(skip)]
        is_too_sick: bool,
    },
    Unloaded {
        unloaded: bool,
    },
    Status {
        traces: Vec<NamedTrace>,
    },
    Recorded {
        #[serde(flatten)]
        figures: Figures,
        file: Option<String>,
        /// Of a trace that only counts: each function or tag, with how often it came.
        #[serde(skip)]
        counts: Vec<(Term, i64)>,
    },
    Started {
        #[serde(flatten)]
        trace: NamedTrace,
        folder: String,
    },
    Updated(NamedTrace),
    Stopped {
        #[serde(flatten)]
        trace: NamedTrace,
        files: Vec<String>,
    },
}

#[derive(Serialize)]
pub struct NamedTrace {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    pub muted: u64,
    pub muted_now: u64,
    pub events: u64,
    pub dropped: u64,
    pub bytes: u64,
    pub functions: u64,
    /// Only a trace that `start` has left has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<u64>,
    pub reason: String,
    pub destinations: Vec<String>,
    pub deaf_triggers: Vec<usize>,
}

fn count(fields: &Term, key: &str) -> u64 {
    fields.field::<usize>(key) as u64
}

fn text(fields: &Term, key: &str) -> String {
    fields.field::<Arc<str>>(key).to_string()
}

fn texts(fields: &Term, key: &str) -> Vec<String> {
    fields.field::<Vec<Arc<str>>>(key).iter().map(|text| text.to_string()).collect()
}

impl Figures {
    fn new(fields: &Term) -> Self {
        Figures {
            muted: count(fields, "muted"),
            muted_now: count(fields, "muted_now"),
            events: count(fields, "events"),
            dropped: count(fields, "dropped"),
            bytes: count(fields, "bytes"),
            functions: count(fields, "functions"),
            snapshots: fields.get("snapshots").map(|_| count(fields, "snapshots")),
            reason: text(fields, "reason"),
            destinations: texts(fields, "destinations"),
            deaf_triggers: fields.field("deaf_triggers"),
        }
    }
}

impl NamedTrace {
    fn new(fields: &Term) -> Self {
        NamedTrace { name: text(fields, "name"), figures: Figures::new(fields) }
    }
}

impl Outcome {
    fn decode(tag: &str, fields: &Term) -> Option<Self> {
        Some(match tag {
            "failed" => Outcome::Failed {
                error: text(fields, "text"),
                file: None,
                is_too_sick: fields.field("too_sick"),
            },
            "unloaded" => Outcome::Unloaded { unloaded: fields.field("had_copy") },
            "status" => Outcome::Status {
                traces: fields.get("traces")?.items().iter().map(NamedTrace::new).collect(),
            },
            "recorded" => Outcome::Recorded {
                figures: Figures::new(fields),
                file: None,
                counts: fields.field("counts"),
            },
            "left" => {
                Outcome::Started { trace: NamedTrace::new(fields), folder: text(fields, "folder") }
            }
            "updated" => Outcome::Updated(NamedTrace::new(fields)),
            "stopped" => {
                Outcome::Stopped { trace: NamedTrace::new(fields), files: texts(fields, "files") }
            }
            _ => return None,
        })
    }
}

impl Message {
    /// From `{Tag, Node, Fields}`. It gives the node too.
    pub fn decode(term: &Term) -> Option<(String, Self)> {
        let [tag, node, fields] = term.fields() else { return None };
        let message = match (tag.as_atom()?, fields.get("bytes")) {
            ("bytes", Some(Term::Binary(bytes))) => Message::Bytes(bytes.clone()),
            ("started", _) => Message::Started {
                functions: count(fields, "functions"),
                opening: texts(fields, "opening"),
            },
            ("notice", _) => Message::Notice(text(fields, "text")),
            ("named", _) => Message::Named(text(fields, "name")),
            ("done", _) => Message::Done,
            (other, _) => Message::Outcome(Outcome::decode(other, fields)?),
        };
        Some((node.as_atom()?.into(), message))
    }
}
