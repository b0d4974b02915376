//! The flags that name nodes, and sending those a request.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use ferrotrace_format::{Record, RecordKind, Term, external};

use super::controller::{self, list};
use super::results::Results;
use super::{cookie, options};

#[derive(clap::Args)]
pub struct Nodes {
    /// A node: name@host, name@host.domain, or a name on this host. Can be repeated
    #[arg(long, required = true, value_delimiter = ',', value_parser = node)]
    node: Vec<String>,
    #[command(flatten)]
    cookie: cookie::Cookie,
    /// How long a node may stay silent
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = options::milliseconds)]
    timeout: i64,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
}

/// What the controller is to do.
pub struct Request {
    pub pairs: Vec<(&'static str, Term)>,
    pub load: bool,
}

impl Request {
    pub fn record(specs: &[String], options: Term, load: bool) -> Self {
        let specs = options::texts(specs);
        Request {
            pairs: vec![("command", Term::atom("record")), ("spec", specs), ("options", options)],
            load,
        }
    }
}

/// Hears Ferrotrace's own records as they are written, from a trace that has the option `subscriber`.
pub trait Listener {
    fn hear(&mut self, node: &str, record: &Record, out: &mut dyn Write) -> io::Result<()>;
}

impl Listener for () {
    fn hear(&mut self, _: &str, _: &Record, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

/// From the name of its kind, and the hexadecimal digits of its data in the external format.
fn record(kind: &str, digits: &str) -> Option<Record> {
    Record::decode(
        RecordKind::from_name(kind)?,
        &external::parse_whole(hex::decode(digits).ok()?.get(1..)?).ok()?,
    )
}

fn host() -> String {
    gethostname::gethostname().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// Also as Erlang and Elixir write it: `'app@host'`, `:"app@host"`.
fn node(text: &str) -> Result<String, String> {
    let bare = text.trim().trim_start_matches(':').trim_matches(['\'', '"']);
    let (name, host) =
        bare.split_once('@').map_or((bare, host()), |(name, host)| (name, host.into()));
    let is_word = |part: &str| {
        !part.is_empty()
            && !part
                .contains(|one: char| one.is_whitespace() || one.is_control() || "@/".contains(one))
    };
    let is_name = is_word(name) && is_word(&host) && name.len() + host.len() < 255;
    is_name
        .then(|| format!("{name}@{host}"))
        .ok_or("expected a node's name, such as app@host".into())
}

/// Where a node's file goes. What would go wrong with it goes wrong now, and not after the trace.
fn place(output: &Path, node: &str, is_alone: bool, overwrite: bool) -> Result<PathBuf> {
    let text = output.to_string_lossy();
    let path = if output.is_dir() || text.ends_with('/') {
        std::fs::create_dir_all(output).map_err(|error| anyhow!("{text}: {error}"))?;
        output.join(format!("{node}.ftr"))
    } else if text.contains("%n") {
        text.replace("%n", node).into()
    } else if is_alone {
        output.into()
    } else {
        format!("{}-{node}.ftr", text.trim_end_matches(".ftr")).into()
    };
    if let Ok(existing) = path.metadata() {
        ensure!(existing.is_file(), "{} is not a regular file", path.display());
        ensure!(overwrite, "{} exists; choose another path, or pass --overwrite", path.display());
    }
    let folder = std::path::absolute(&path)?.with_file_name("");
    ensure!(folder.is_dir(), "cannot write in {}: there is no such folder", folder.display());
    tempfile::tempfile_in(&folder)
        .map_err(|error| anyhow!("cannot write in {}: {}", folder.display(), error.kind()))?;
    Ok(path)
}

impl Nodes {
    /// In order, and each once.
    pub fn names(&self) -> Vec<&str> {
        BTreeSet::from_iter(self.node.iter().map(String::as_str)).into_iter().collect()
    }

    pub fn run(
        &self,
        Request { pairs: mut request, load }: Request,
        output: Option<(&PathBuf, bool)>,
        listener: &mut impl Listener,
        out: &mut dyn Write,
    ) -> Result<Results<'_>> {
        let (cookie, nodes) = (self.cookie.read()?, self.names());
        let is_long = |node: &&&str| node.rsplit('@').next().is_some_and(|host| host.contains('.'));
        let long = nodes.iter().find(is_long);
        if let Some((long, short)) = long.zip(nodes.iter().find(|node| !is_long(node))) {
            bail!(
                "{long} is a long name and {short} a short one, which cannot be mixed; run the command for each kind"
            );
        }
        let paths = output.into_iter().flat_map(|(output, overwrite)| {
            let is_alone = nodes.len() == 1;
            nodes.iter().map(move |node| place(output, node, is_alone, overwrite))
        });
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let bytes = |path: &PathBuf| Term::Binary(path.as_os_str().as_encoded_bytes().into());
        request.extend([
            ("nodes", Term::List(nodes.iter().map(|node| Term::atom(node)).collect())),
            ("paths", Term::List(paths.iter().map(bytes).collect())),
            ("host", list(&host())),
            ("long", Term::atom(&long.is_some().to_string())),
            ("cookie", Term::Binary(cookie)),
            ("timeout", Term::Integer(self.timeout)),
        ]);
        let places =
            nodes.iter().enumerate().map(|(index, &node)| (node, paths.get(index).cloned()));
        let mut results = Results::new(places.collect(), self.json);
        // With nobody to read what is printed, the files are still wanted.
        let is_ipv6 = |node: &&str| node.rsplit('@').next().is_some_and(|host| host.contains(':'));
        controller::run(request, load, nodes.iter().any(is_ipv6), |fields, line| {
            let taken = match *fields {
                ["record", node, kind, data] => match record(kind, data) {
                    Some(record) => listener.hear(node, &record, out),
                    None => Ok(()),
                },
                _ => results.take(fields, out),
            };
            taken.unwrap_or_else(|_| line.stop())
        })?;
        Ok(results)
    }
}
