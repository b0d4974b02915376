//! Runs one request on its nodes. Their traces arrive while they are recorded, and go to files and to a listener.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use ferrotrace_analysis::driver::Progress;
use ferrotrace_format::{Source, Stream, Term};
use ferrotrace_text::units::count;

use super::controller::{self, Line, list};
use super::message::{Message, Outcome};
use super::nodes::Targets;
use super::options;
use super::results::Results;
use crate::signals;
use crate::terminal::{is_broken_pipe, warn};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ferrotrace_probe.so"));
/// How long a listener is left alone when it has nothing new.
const PAUSE: Duration = Duration::from_millis(20);
/// Where there is no file, so many chunks wait for a slow listener. After that the node drops events.
const QUEUED_CHUNKS: usize = 4;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(clap::Args)]
pub struct Loading {
    /// Copy Ferrotrace to nodes that lack it, where it stays until 'ferrotrace unload' [default]
    #[arg(long, help_heading = "Loading", overrides_with = "no_load")]
    load: bool,
    /// Fail on a node that lacks Ferrotrace
    #[arg(long, help_heading = "Loading")]
    no_load: bool,
}

impl Loading {
    /// What the controller needs to load Ferrotrace, if it may.
    pub fn pairs(&self) -> Result<Vec<(&'static str, Term)>> {
        if self.no_load {
            return Ok(Vec::new());
        }
        Ok(vec![
            ("library", Term::Binary(library()?)),
            ("version", list(env!("CARGO_PKG_VERSION"))),
        ])
    }
}

/// What the controller is to do.
pub struct Request<'a> {
    pub pairs: Vec<(&'static str, Term)>,
    /// `None` for a command that never loads.
    pub loading: Option<&'a Loading>,
    /// Where the nodes' files go, and whether they may replace others.
    pub output: Option<(&'a Path, bool)>,
    /// Whether those are written as the traces arrive. If not, the controller fetches them.
    pub is_streamed: bool,
}

impl<'a> Request<'a> {
    /// One that has no files.
    pub fn plain(pairs: Vec<(&'static str, Term)>) -> Self {
        Request { pairs, loading: None, output: None, is_streamed: false }
    }

    pub fn record(
        specs: &[String],
        options: Term,
        loading: &'a Loading,
        output: Option<(&'a Path, bool)>,
    ) -> Self {
        let is_streamed = options.get("ring").is_none();
        let pairs = vec![
            ("command", Term::atom("record")),
            ("spec", options::texts(specs)),
            ("options", options),
        ];
        Request { pairs, loading: Some(loading), output, is_streamed }
    }
}

/// Reads the nodes' traces while they are recorded.
pub trait Listener {
    /// A node's trace has begun. `opening` says what has matched.
    fn begin(
        &mut self,
        node: &str,
        trace: Source,
        opening: &[String],
        out: &mut dyn Write,
    ) -> Result<()>;

    /// Reads on for a short while. Only [`Progress::More`] says that there is more at hand.
    fn read(&mut self, out: &mut dyn Write) -> Result<Progress>;

    /// Whether the traces can end.
    fn has_enough(&self) -> bool {
        false
    }

    /// Lets go of the traces, so that nothing waits for it to read them.
    fn close(&mut self);
}

/// Where a node's file goes. What would go wrong with it goes wrong now, and not after the trace.
pub fn place(output: &Path, node: &str, is_alone: bool, overwrite: bool) -> Result<PathBuf> {
    // The name may come from another user's command line.
    let (text, node) = (output.to_string_lossy(), &node.replace('/', "_"));
    let path = if output.is_dir() || text.ends_with('/') {
        fs::create_dir_all(output).map_err(|error| anyhow!("{text}: {error}"))?;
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

/// Makes the file at such a place.
pub fn create(path: &Path, overwrite: bool) -> io::Result<File> {
    if overwrite {
        let _ = fs::remove_file(path);
    }
    // Another command can have made it since it was checked.
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Where a node's bytes go.
enum Sink {
    File(File),
    Queue(SyncSender<Box<[u8]>>),
}

impl Sink {
    /// Also gives the same bytes for a listener. One that reads the file cannot cause gaps in it.
    fn open(path: Option<&PathBuf>, overwrite: bool) -> io::Result<(Sink, Stream)> {
        let Some(path) = path else {
            let (sender, chunks) = mpsc::sync_channel(QUEUED_CHUNKS);
            return Ok((
                Sink::Queue(sender),
                Box::new(move || chunks.try_recv().ok().map(Vec::from)),
            ));
        };
        let (file, written) = (create(path, overwrite)?, File::open(path)?);
        let next = move || {
            let mut chunk = Vec::new();
            (&written)
                .take(CHUNK_BYTES)
                .read_to_end(&mut chunk)
                .ok()
                .filter(|&count| count > 0)
                .map(|_| chunk)
        };
        Ok((Sink::File(file), Box::new(next)))
    }

    fn write(&mut self, bytes: Box<[u8]>) -> io::Result<()> {
        match self {
            Sink::File(file) => file.write_all(&bytes),
            // With nobody to read them, they are not wanted.
            Sink::Queue(queue) => queue.send(bytes).or(Ok(())),
        }
    }
}

/// A message about a node. The one that says that its trace has begun comes with that trace.
type News = Result<(String, Message, Option<Stream>)>;

/// Stores the traces' bytes, and passes all else on. It has a thread of its own, as printing can block.
fn receive(
    line: &Line,
    paths: &HashMap<String, PathBuf>,
    overwrite: bool,
    news: &Sender<News>,
) -> Result<()> {
    let mut sinks = HashMap::new();
    loop {
        let (node, message) = line.receive()?;
        let in_file = |error| anyhow!("cannot write {}: {error}", paths[&node].display());
        let trace = match message {
            Message::Done => return Ok(()),
            Message::Bytes(bytes) => {
                sinks
                    .get_mut(&node)
                    .map_or(Ok(()), |sink: &mut Sink| sink.write(bytes))
                    .map_err(in_file)?;
                continue;
            }
            Message::Started { .. } => {
                let (sink, trace) = Sink::open(paths.get(&node), overwrite).map_err(in_file)?;
                sinks.insert(node.clone(), sink);
                Some(trace)
            }
            _ => None,
        };
        let _ = news.send(Ok((node, message, trace)));
    }
}

fn library() -> Result<Box<[u8]>> {
    let Some(path) = env::var_os("FERROTRACE_NIF") else { return Ok(LIBRARY.into()) };
    Ok(fs::read(&path)
        .map_err(|error| anyhow!("FERROTRACE_NIF names {}: {error}", path.display()))?
        .into())
}

/// Gives the outcome the file that it has, whole or in part.
fn conclude(
    results: &mut Results,
    node: String,
    mut outcome: Outcome,
    path: Option<&PathBuf>,
    has_begun: bool,
) {
    let file = match &mut outcome {
        Outcome::Recorded { file, .. } => Some(file),
        Outcome::Failed { error, file, .. } => {
            warn(&format!("{node}: {error}"));
            Some(file).filter(|_| {
                has_begun
                    && path.is_some_and(|path| path.metadata().is_ok_and(|file| file.len() > 0))
            })
        }
        _ => None,
    };
    if let Some((file, path)) = file.zip(path) {
        *file = Some(path.to_string_lossy().into());
        results.files.push(path.clone());
    }
    results.nodes.insert(node, outcome);
}

pub fn run(
    targets: &Targets,
    Request { mut pairs, loading, output, is_streamed }: Request,
    mut listener: Option<&mut dyn Listener>,
    out: &mut dyn Write,
) -> Result<Results> {
    let (mut paths, mut absolute) = (HashMap::new(), Vec::new());
    for (node, (output, overwrite)) in targets.names.iter().zip(output.into_iter().cycle()) {
        let path = place(output, node, targets.names.len() == 1, overwrite)?;
        absolute.push(controller::path(&std::path::absolute(&path)?));
        paths.insert(node.clone(), path);
    }
    pairs.push(("paths", Term::List(absolute)));
    let mut results = Results::new(targets.route.clone(), targets.is_json);
    pairs.extend(loading.map_or(Ok(Vec::new()), Loading::pairs)?);

    let (controller, (sender, news)) = (targets.start(pairs)?, mpsc::channel());
    let (line, streamed) =
        (controller.line.clone(), if is_streamed { paths.clone() } else { HashMap::new() });
    let overwrite = output.is_some_and(|(_, overwrite)| overwrite);
    let stopping = line.clone();
    signals::stop_on_interrupt(move || stopping.stop())?;
    thread::spawn(move || {
        if let Err(error) = receive(&line, &streamed, overwrite, &sender) {
            let _ = sender.send(Err(error));
        }
    });

    let (mut progress, mut begun, mut failure) = (Progress::Waiting, Vec::new(), None);
    loop {
        let pause = if progress == Progress::More { Duration::ZERO } else { PAUSE };
        let (mut heard, mut is_over) = (Ok(()), false);
        match news.recv_timeout(pause) {
            Ok(news) => match news? {
                (node, Message::Started { functions, opening }, Some(trace)) => {
                    let traced =
                        (functions > 0).then(|| format!(" ({})", count(functions, "function")));
                    warn(&format!(
                        "recording on {node}{}; Ctrl-C stops",
                        traced.unwrap_or_default()
                    ));
                    if let Some(listener) = &mut listener {
                        heard = listener.begin(&node, Source::of_stream(trace), &opening, out);
                    }
                    begun.push(node);
                }
                (node, Message::Notice(text), _) => warn(&format!("{node}: {text}")),
                (node, Message::Outcome(outcome), _) => {
                    let (path, has_begun) =
                        (paths.get(&node), is_streamed && begun.contains(&node));
                    conclude(&mut results, node, outcome, path, has_begun);
                }
                _ => {}
            },
            Err(error) => is_over = error == RecvTimeoutError::Disconnected,
        }
        let read = heard.and_then(|()| {
            listener.as_mut().map_or(Ok(Progress::Done), |listener| listener.read(out))
        });
        // With nobody to read what is printed, the files are still wanted.
        progress = read.unwrap_or_else(|error| {
            failure = Some(error).filter(|error| !is_broken_pipe(error));
            controller.line.stop();
            listener.take().into_iter().for_each(Listener::close);
            Progress::Done
        });
        if let Some(listener) = listener.take_if(|listener| listener.has_enough()) {
            controller.line.stop();
            listener.close();
        }
        if is_over && progress != Progress::More {
            return failure.map_or(Ok(results), Err);
        }
    }
}
