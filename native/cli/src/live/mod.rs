//! `ferrotrace top` with no file: the live view of a node.
//!
//! A `watcher` reads the window of the node's trace anew each second. `keys` changes the `state`, and `draw` shows it.

mod draw;
mod flame;
mod keys;
mod state;
mod watcher;

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrotrace_format::Term;
use ferrotrace_text::Syntax;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use self::keys::Wish;
use self::state::State;
use self::watcher::Watcher;
use crate::flags::secrets::Redaction;
use crate::remote::feed::{Feed, Order};
use crate::remote::{Loading, Plan, Reach, Request, options};
use crate::terminal::{warn, write_lines};

const SECOND: Duration = Duration::from_secs(1);
/// How long it waits for a key before it looks for news.
const TICK: Duration = Duration::from_millis(100);
/// In a pipe: how often the tables are printed, and their rows.
const PRINTING: Duration = Duration::from_secs(5);
const ROWS: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "The live view")]
#[group(id = "live")]
pub struct Arguments {
    #[command(flatten)]
    pub reach: Reach,
    #[command(flatten)]
    loading: Loading,
    /// How much of the past the figures cover
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = options::milliseconds)]
    window: i64,
    /// End after this long [default: never; in a pipe 5s]
    #[arg(long, value_name = "DURATION", value_parser = options::milliseconds)]
    max_time: Option<i64>,
    #[command(flatten)]
    redaction: Redaction,
}

pub fn run(
    arguments: &Arguments,
    limit: Option<usize>,
    syntax: Option<Syntax>,
    out: &mut dyn Write,
) -> Result<()> {
    let Arguments { reach, loading, window, max_time, redaction } = arguments;
    ensure!(!reach.nodes.json, "the live view has no JSON; use 'ferrotrace profile --json'");
    let options = options::present([
        options::stream(false, Some("subscriber")),
        ("redact", Some(redaction.term())),
    ]);
    let mut request = Request::record(&[], options, loading, None).pairs;
    request.extend(loading.pairs()?.into_iter().chain([("preset", Term::atom("live"))]));
    let plan = Plan { hertz: 99, interval: Some(SECOND), max_time: None };
    let duration = |ms: &i64| Duration::from_millis(*ms as u64);
    Feed::run(Order { reach: reach.clone(), request, plan }, |feed| {
        let watcher = Watcher::new(feed, duration(window), syntax);
        if io::stdout().is_terminal() {
            show(watcher, max_time.as_ref().map_or(Duration::MAX, duration))
        } else {
            let rows = limit.map_or(ROWS, |limit| if limit == 0 { usize::MAX } else { limit });
            print(watcher, max_time.as_ref().map_or(PRINTING, duration), rows, out)
        }
    })
}

fn print(mut watcher: Watcher, time: Duration, rows: usize, out: &mut dyn Write) -> Result<()> {
    let (start, feed) = (Instant::now(), watcher.feed);
    loop {
        let goes_on = feed.wait(PRINTING.min(time.saturating_sub(start.elapsed())));
        let mut state = feed.state();
        let said = Vec::from_iter(
            std::mem::take(&mut state.notices).into_iter().chain(state.trouble.clone()),
        );
        drop(state);
        said.iter().for_each(|text| warn(text));
        if let Some(view) = watcher.look() {
            let board = view.board;
            let tables = [
                &board.kinds,
                &board.functions,
                &board.waits,
                &board.spans,
                &board.tables,
                &board.sockets,
                &board.limits,
            ];
            let sections = [[board.heading.clone(), board.report.clone()].concat()]
                .into_iter()
                .chain(tables.map(|table| table.lines(rows)));
            for section in sections.filter(|section| !section.is_empty()) {
                write_lines(&[section, vec![String::new()]].concat(), out)?;
            }
            out.flush()?;
        }
        if !goes_on || start.elapsed() >= time {
            return Ok(());
        }
    }
}

/// It puts the terminal back as it was when it is dropped. After a panic, ratatui does.
struct Screen(ratatui::DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

/// On a thread of its own, as a read never returns once the terminal has hung up.
fn read_events() -> Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::sync_channel(0);
    thread::spawn(move || while sender.send(event::read()).is_ok() {});
    events
}

fn show(mut watcher: Watcher, time: Duration) -> Result<()> {
    let (feed, start) = (watcher.feed, Instant::now());
    thread::scope(|scope| {
        // It ends when the sender of its haste is dropped.
        let ((haste, hurried), (sender, views)) = (mpsc::channel(), mpsc::sync_channel(1));
        scope.spawn(move || watcher.run(&hurried, &sender));
        let (mut screen, mut state, mut has_changed) =
            (Screen(ratatui::try_init()?), State::default(), true);
        let events = read_events();
        while !feed.is_stopping() && start.elapsed() < time {
            for view in views.try_iter() {
                state.update(view, &mut feed.state());
                has_changed = true;
            }
            if std::mem::take(&mut has_changed) {
                screen.0.draw(|frame| draw::draw(frame, &mut state))?;
            }
            let Ok(event) = events.recv_timeout(TICK) else { continue };
            has_changed = true;
            let Event::Key(key) = event? else { continue };
            match (key.kind == KeyEventKind::Press).then(|| state.press(key)).flatten() {
                Some(Wish::Quit) => break,
                Some(Wish::Ask(question, process)) => {
                    feed.inspect(question, &process);
                    haste.send(())?;
                }
                None => {}
            }
        }
        Ok(())
    })
}
