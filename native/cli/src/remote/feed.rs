//! Keeps a node's trace coming into a window for as long as a command runs, also across restarts of the node.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrotrace_analysis::driver::Route;
use ferrotrace_format::{Id, Term, Window};

use super::controller::Line;
use super::local_vm::LocalVm;
use super::message::{Message, Outcome};
use super::nodes::{Targets, host};
use super::outside::{self, Plan};
use super::sampling::{Reach, Way};
use crate::signals;

/// How often the node is asked for more of the trace.
const POLL_MS: i64 = 250;
const PAUSE: Duration = Duration::from_millis(20);
/// How long it waits before it tries a lost node again, and for a trace to end in good order.
const RETRY: Duration = Duration::from_secs(2);
const ENDING: Duration = Duration::from_secs(3);

/// What is recorded: through a connection, and from outside.
pub struct Order {
    pub reach: Reach,
    pub request: Vec<(&'static str, Term)>,
    pub plan: Plan,
}

#[derive(Default)]
pub struct State {
    pub window: Window,
    /// How many traces have begun.
    pub traces: u64,
    /// Why none is coming just now.
    pub trouble: Option<String>,
    pub route: Route,
    /// What the controller has had to say.
    pub notices: Vec<String>,
    line: Option<Line>,
}

#[derive(Default)]
pub struct Feed {
    state: Mutex<State>,
    is_stopping: AtomicBool,
    has_ended: AtomicBool,
    /// Whoever has stopped the trace there does not want it back.
    was_stopped_on_node: AtomicBool,
}

impl Write for &Feed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.state().window.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Feed {
    /// Runs `work` once the first trace has begun. If that cannot, this fails with the reason.
    pub fn run<T>(order: Order, work: impl FnOnce(&Feed) -> Result<T>) -> Result<T> {
        let feed = Arc::new(Feed::default());
        signals::suspend_between_samples()?;
        let (stopping, feeding) = (feed.clone(), feed.clone());
        signals::on_interrupt(move || stopping.is_stopping.store(true, Relaxed))?;
        let thread = thread::spawn(move || {
            let result = feeding.keep_going(order);
            feeding.has_ended.store(true, Relaxed);
            result
        });
        while feed.state().traces == 0 && !feed.is_stopping() {
            if thread.is_finished() {
                thread.join().map_err(|_| anyhow!("the recording has failed"))??;
                bail!("the trace has ended before it began");
            }
            thread::sleep(PAUSE);
        }
        let result = work(&feed);
        feed.stop();
        ensure!(!feed.was_stopped_on_node.load(Relaxed), "the trace was stopped on the node");
        result
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the command has been told to end.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Gives false if the command is told to end meanwhile.
    pub fn wait(&self, time: Duration) -> bool {
        let start = Instant::now();
        while !self.is_stopping() && start.elapsed() < time {
            thread::sleep(PAUSE.min(time.saturating_sub(start.elapsed())));
        }
        !self.is_stopping()
    }

    /// Ends the trace, and waits a short while for the rest of it.
    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
        let line = self.state().line.clone();
        for end in [Line::stop, Line::hang_up] {
            line.iter().for_each(end);
            let start = Instant::now();
            while !self.has_ended.load(Relaxed) && start.elapsed() < ENDING {
                thread::sleep(PAUSE);
            }
        }
    }

    /// The answer comes in the trace. The question is `process`, `state` or `messages`.
    pub fn inspect(&self, question: &str, process: &Arc<Id>) {
        let question = Term::Tuple(vec![
            Term::atom("inspect"),
            Term::atom(question),
            Term::Id(process.clone()),
        ]);
        self.state().line.clone().iter().for_each(|line| line.ask(&question));
    }

    /// A VM on this machine is known again by its name, as another may be the only one there meanwhile.
    fn keep_going(&self, mut order: Order) -> Result<()> {
        let first = order.reach.nodes.local_vm()?;
        let mut outcome = self.record(&order);
        if self.state().traces == 0 {
            return outcome;
        }
        loop {
            let why = outcome.err().map_or("the trace has ended".into(), |error| error.to_string());
            self.state().trouble.get_or_insert(why);
            if !self.wait(RETRY) {
                return Ok(());
            }
            let again = first
                .as_ref()
                .map(|vm| vm.name(&host()).and_then(|name| LocalVm::named(&name, &host())));
            outcome = match again {
                Some(None) => Ok(()),
                Some(Some(vm)) => {
                    order.reach.nodes.pin(&vm);
                    self.record(&order)
                }
                None => self.record(&order),
            };
        }
    }

    fn begin(&self, route: Route) {
        let mut state = self.state();
        (state.window, state.trouble, state.route) = (Window::default(), None, route);
        state.traces += 1;
    }

    fn record(&self, order: &Order) -> Result<()> {
        let vm = match order.reach.way()? {
            Way::Outside(vm, _) => vm,
            Way::Connected(targets, vm) => match self.connect(&targets, order)? {
                Some((why, is_too_sick)) => {
                    vm.filter(|_| is_too_sick && !self.is_stopping()).context(why)?
                }
                None => return Ok(()),
            },
        };
        let attached = outside::attach(&vm).map_err(|refusal| outside::refused(&vm, &refusal))?;
        self.begin(Route::default());
        attached.record(&order.plan.options(&vm), self, || self.is_stopping())?;
        Ok(())
    }

    /// If the node has failed, this gives why, and whether that was its own state.
    fn connect(&self, targets: &Targets, order: &Order) -> Result<Option<(String, bool)>> {
        ensure!(targets.names.len() == 1, "this is for one node; run the command for each");
        let own = [("paths", Term::List(Vec::new())), ("poll_ms", Term::Integer(POLL_MS))];
        let controller = targets.start(order.request.iter().cloned().chain(own).collect())?;
        self.state().line = Some(controller.line.clone());
        if self.is_stopping() {
            return Ok(None);
        }
        let mut failure = None;
        loop {
            match controller.line.receive()? {
                (_, Message::Started { .. }) => self.begin(targets.route.clone()),
                (_, Message::Bytes(bytes)) => self.state().window.feed(&bytes),
                (node, Message::Notice(text)) => {
                    self.state().notices.push(format!("{node}: {text}"))
                }
                (node, Message::Outcome(Outcome::Failed { error, is_too_sick, .. })) => {
                    failure = Some((format!("{node}: {error}"), is_too_sick))
                }
                (_, Message::Outcome(Outcome::Recorded { figures, .. }))
                    if figures.reason == "stopped" =>
                {
                    let was_stopping = self.is_stopping.swap(true, Relaxed);
                    self.was_stopped_on_node.store(!was_stopping, Relaxed);
                }
                (_, Message::Done) => return Ok(failure),
                _ => {}
            }
        }
    }
}
