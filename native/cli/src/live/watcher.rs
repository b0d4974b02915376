//! Reads the window of a node's trace, again and again.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ferrotrace_analysis::driver::{Driver, Settings};
use ferrotrace_findings::{Case, Evidence};
use ferrotrace_format::Source;
use ferrotrace_text::Syntax;
use ferrotrace_text::time::local_zone;
use ferrotrace_views::live::{Board, Watching};
use ferrotrace_views::page;

use crate::remote::feed::Feed;

const USUAL: Duration = Duration::from_secs(1);
/// While an answer of the node's is on its way, it looks so often, and so many times.
const HURRIED: Duration = Duration::from_millis(200);
const HURRIED_LOOKS: u32 = 8;
const LONGEST_WINDOW: Duration = Duration::from_secs(120);

/// The window at one moment.
pub struct View {
    pub board: Board,
    trace: Vec<u8>,
    settings: Settings,
}

impl View {
    /// Writes it to a trace and to a page in the working folder. Gives their name, without its ending.
    pub fn save(&self) -> Result<String> {
        let mut evidence = Evidence::default();
        let driver = Driver::run(
            Source::of_bytes(self.trace.clone()),
            self.settings.clone(),
            &mut evidence,
        )?;
        let page = page::report(Case { evidence: &evidence, traces: &driver.reading() });
        let name = format!(
            "{}-{}",
            self.board.node.replace('/', "_"),
            format!("{:.0}", local_zone().to_datetime(jiff::Timestamp::now())).replace(':', "")
        );
        for (ending, bytes) in [("ftr", &self.trace[..]), ("html", page.as_bytes())] {
            let path = format!("{name}.{ending}");
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(bytes))
                .map_err(|error| anyhow!("cannot write {path}: {}", error.kind()))?;
        }
        Ok(name)
    }
}

pub struct Watcher<'a> {
    pub feed: &'a Feed,
    syntax: Option<Syntax>,
    /// The window that was asked for, and the longer one that a node with rare looks at its processes needs.
    shortest: Duration,
    window: Duration,
}

impl<'a> Watcher<'a> {
    pub fn new(feed: &'a Feed, window: Duration, syntax: Option<Syntax>) -> Self {
        Watcher { feed, syntax, shortest: window, window }
    }

    /// The window of a node that is lost stays as it was.
    pub fn look(&mut self) -> Option<View> {
        let mut state = self.feed.state();
        if let Some(start) =
            Instant::now().checked_sub(self.window).filter(|_| state.trouble.is_none())
        {
            state.window.drop_until(start);
        }
        let settings =
            Settings { syntax: self.syntax, route: state.route.clone(), ..Settings::default() };
        let (trace, mut watching) = (state.window.trace()?, Watching::default());
        drop(state);
        let driver =
            Driver::run(Source::of_bytes(trace.clone()), settings.clone(), &mut watching).ok()?;
        let board = Board::new(&watching, &driver.reading());
        let needed = Duration::from_nanos(board.needed_nanoseconds.max(0) as u64);
        self.window = needed.min(LONGEST_WINDOW).max(self.shortest);
        Some(View { board, trace, settings })
    }

    /// Until one of the channels is closed. A message on the first has it look more often for a while.
    pub fn run(&mut self, haste: &Receiver<()>, views: &SyncSender<Option<View>>) {
        let mut hurried = HURRIED_LOOKS;
        while views.send(self.look()).is_ok() {
            match haste.recv_timeout(if hurried > 0 { HURRIED } else { USUAL }) {
                Ok(()) => hurried = HURRIED_LOOKS,
                Err(RecvTimeoutError::Timeout) => hurried = hurried.saturating_sub(1),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
