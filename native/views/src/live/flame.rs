//! The CPU samples as a tree of frames.

use ferrotrace_analysis::driver::Traces;
use ferrotrace_analysis::stacks::{StackFrame, StackTimes};

/// No terminal is wide enough to show a frame with less of the time.
const NARROWEST: f64 = 0.001;

/// A frame, and those that it has called.
#[derive(Default)]
#[allow(missing_docs)]
pub struct FlameFrame {
    pub name: String,
    pub nanoseconds: i64,
    /// Whether it is OTP's, a language's or the VM's.
    pub is_platform: bool,
    /// By name, so that they keep their places from one moment to the next.
    pub children: Vec<FlameFrame>,
}

impl FlameFrame {
    /// The root. Waiting for work has no frame.
    pub(super) fn of(samples: &StackTimes, traces: &Traces) -> Self {
        let (mut root, pruned) = (
            FlameFrame { name: "all".into(), is_platform: true, ..FlameFrame::default() },
            samples.pruned(NARROWEST),
        );
        for entry in pruned.entries().filter(|entry| entry.stack != [&StackFrame::WaitingForWork]) {
            let mut at = &mut root;
            for frame in &entry.stack {
                at.nanoseconds = at.nanoseconds.saturating_add(entry.weight.nanoseconds);
                let name = frame.name(traces.names());
                let place = at
                    .children
                    .binary_search_by(|child| child.name.cmp(&name))
                    .unwrap_or_else(|place| {
                        let is_platform = frame
                            .function()
                            .is_none_or(|function| traces.origins.is_platform(function));
                        at.children.insert(
                            place,
                            FlameFrame { name, is_platform, ..FlameFrame::default() },
                        );
                        place
                    });
                at = &mut at.children[place];
            }
            at.nanoseconds = at.nanoseconds.saturating_add(entry.weight.nanoseconds);
        }
        root
    }

    /// The frames along a path of names, from this one on and as far as they exist.
    pub fn along<'a>(&'a self, path: &[String]) -> Vec<&'a FlameFrame> {
        let mut names = path.iter();
        let next = |frame: &&'a FlameFrame| {
            names.next().and_then(|name| frame.children.iter().find(|child| child.name == *name))
        };
        std::iter::successors(Some(self), next).collect()
    }
}
