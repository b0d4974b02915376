//! Puts the `details` records into words.

use std::collections::HashMap;
use std::sync::Arc;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_format::records::CodePlace;
use ferrotrace_format::{Id, Term};
use ferrotrace_text::units::{bytes, grouped};

/// The characters of a state, and of a message.
const STATE_ROOM: usize = 3000;
const MESSAGE_ROOM: usize = 300;

/// What a process has said to one question.
pub struct Answer {
    /// When it was recorded.
    pub time: i64,
    /// That of its question.
    pub title: &'static str,
    /// The answer in words.
    pub lines: Vec<String>,
}

/// Why the node has given no answer.
fn refusal(why: &str) -> &'static str {
    match why {
        "gone" => "The process has ended.",
        "too_big" => "It is too big to be copied without harm to the node.",
        "no_behaviour" => "Only a gen_server or a state machine in its loop can be asked.",
        _ => "It has not answered within a second.",
    }
}

fn process_lines(answer: &Term, traces: &Traces) -> Vec<String> {
    let (names, trace) = (traces.names(), traces.metas.first().map_or(0, |meta| meta.identity));
    let size = answer.field::<Option<i64>>("memory").map(|size| format!(", and {}", bytes(size)));
    let (status, mailbox) = (answer.field::<Arc<str>>("status"), grouped(answer.field("mailbox")));
    let mut lines =
        vec![format!("It is {status}, with {mailbox} in its mailbox{}", size.unwrap_or_default())];
    lines.extend(
        answer
            .field::<Vec<CodePlace>>("stack")
            .iter()
            .map(|place| format!("  {}", names.place(place))),
    );
    for (key, words) in [("links", "Linked to"), ("monitors", "It monitors")] {
        let (count, some) = answer.field::<Option<(i64, Vec<Term>)>>(key).unwrap_or_default();
        let name = |one: &Term| {
            one.as_id().map_or_else(
                || traces.formatter(MESSAGE_ROOM).term(one),
                |id| traces.label(id, trace).to_string(),
            )
        };
        let more = (count > some.len() as i64).then(|| format!("{} in all", grouped(count)));
        let all = Vec::from_iter(some.iter().map(name).chain(more));
        lines.extend((count > 0).then(|| format!("{words} {}", all.join(", "))));
    }
    lines
}

fn part(time: i64, answer: &Term, traces: &Traces) -> Option<Answer> {
    let records = traces.record_definitions();
    let term = |term: &Term, room| traces.formatter(room).with_records(&records).term(term);
    let title = match answer.get("asked")?.as_atom()? {
        "process" => "Now",
        "state" => "State",
        _ => "First messages",
    };
    let lines = match (answer.get("refused"), answer.get("state"), answer.get("messages")) {
        (Some(why), ..) => vec![refusal(why.as_atom()?).into()],
        (_, Some(state), _) => vec![term(state, STATE_ROOM)],
        (.., Some(Term::List(none))) if none.is_empty() => vec!["Its mailbox is empty.".into()],
        (.., Some(Term::List(all))) => {
            all.iter().map(|message| term(message, MESSAGE_ROOM)).collect()
        }
        (.., Some(cut)) => vec![term(cut, STATE_ROOM)],
        _ => process_lines(answer, traces),
    };
    Some(Answer { time, title, lines })
}

pub(super) fn by_process(
    answers: &[(i64, Term)],
    traces: &Traces,
) -> HashMap<Arc<Id>, Vec<Answer>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for (time, answer) in answers {
        if let Some(id) = answer.field::<Option<Arc<Id>>>("pid") {
            all.entry(id).or_default().extend(part(*time, answer, traces));
        }
    }
    all
}
