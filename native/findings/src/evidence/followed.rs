//! What the followed requests have in common, and the slowest of them.

use std::collections::BTreeMap;

use ferrotrace_analysis::driver::Traces;
use ferrotrace_analysis::requests::{Action, HopKind, NamedRequest, Outline, RequestFormatter};
use ferrotrace_format::{Function, Kind};
use ferrotrace_text::EventFormatter;

/// About how many characters the terms of a step in a request get.
pub const STEP_ROOM: usize = 72;
/// So many of the slowest requests are kept, and so many of them may be of one sort.
const SLOWEST: usize = 6;
const OF_ONE_SORT: usize = 2;
/// Past this many, new repeated steps and new servers are left out.
const MAX_KEYS: usize = 1000;
/// Fewer like steps are no repetition.
const MANY_STEPS: usize = 10;
/// Repeated calls that take less each are just a loop.
const DEAR_CALL: i64 = 100_000;

/// Some of the time of some requests.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Share {
    /// The request in which it was longest, by its method and path if it has them, and its entry function.
    pub title: String,
    pub entry: Function,
    /// The path of that request.
    pub path: Option<String>,
    pub requests: u64,
    /// The nanoseconds of those requests, and of this part of them.
    pub whole: i64,
    pub part: i64,
    /// The longest that it was in one request, and the most steps that it had in one.
    pub longest: i64,
    pub most_steps: usize,
}

/// A request's title without its digits, which are mostly ids.
type Sort = String;

/// The requests so far.
#[derive(Default)]
pub struct Followed {
    /// How many there were.
    pub count: u64,
    /// The first whose entry call raised, by its title and that function, and how many did.
    pub failed: Option<(String, Function, u64)>,
    /// The slowest first.
    pub slowest: Vec<(Sort, NamedRequest)>,
    /// The time in steps that a request takes again and again, by their text.
    pub repeated: BTreeMap<String, Share>,
    /// The time that calls lay in a mailbox, by the name or pid of its owner.
    pub queued: BTreeMap<String, Share>,
}

/// The innermost rows that stand for many steps, one after another.
fn repeated_rows<'a, 'b>(
    formatter: RequestFormatter<'a>,
    row: &'b Outline<'a>,
) -> Vec<&'b Outline<'a>> {
    let below =
        Vec::from_iter(formatter.children(row).flat_map(|child| repeated_rows(formatter, child)));
    let (covered, count) = (row.duration.unwrap_or(0), row.steps.len());
    let sum = row.steps.iter().filter_map(|step| step.duration()).fold(0, i64::saturating_add);
    let is_loop =
        matches!(row.steps[0].action, Action::Call { .. }) && covered < DEAR_CALL * count as i64;
    let is_own = matches!(row.steps[0].action, Action::Own(_));
    let is_repeated = count >= MANY_STEPS && covered > sum / 2 && !is_loop && !is_own;
    let is_explained = below.iter().any(|inner| inner.duration > Some(covered / 2));
    if is_repeated && !is_explained { vec![row] } else { below }
}

fn add(shares: &mut BTreeMap<String, Share>, key: String, new: Share) {
    let has_room = shares.len() < MAX_KEYS;
    match shares.get_mut(&key) {
        Some(known) => {
            known.requests += 1;
            known.whole = known.whole.saturating_add(new.whole);
            known.part = known.part.saturating_add(new.part);
            known.most_steps = known.most_steps.max(new.most_steps);
            if new.longest > known.longest {
                (known.longest, known.title) = (new.longest, new.title);
                (known.entry, known.path) = (new.entry, new.path);
            }
        }
        None if has_room => _ = shares.insert(key, new),
        None => {}
    }
}

impl Followed {
    /// Takes a request that is whole.
    pub(super) fn take(&mut self, named: NamedRequest, traces: &Traces) {
        let formatter = EventFormatter { tree: true, ..traces.formatter(STEP_ROOM) };
        self.count += 1;
        let Some(whole) = named.request.entry().duration() else { return };
        let steps = named.formatter(formatter);
        let is_http = named.request.http.is_some();
        let title =
            if is_http { steps.title() } else { formatter.names().mfa(&named.request.function) };
        let share = |part, most_steps| Share {
            title: title.clone(),
            entry: (*named.request.function).clone(),
            path: named
                .request
                .http
                .as_ref()
                .and_then(|http| Some(http.get("request_path")?.as_text()?.into())),
            requests: 1,
            whole,
            part: whole.min(part),
            longest: whole.min(part),
            most_steps,
        };
        let outline = named.request.outline();
        for row in repeated_rows(steps, &outline) {
            let text = steps.row(row);
            let step = text.split_once(" × ").map_or(&*text, |(_, step)| step);
            add(&mut self.repeated, step.into(), share(row.duration.unwrap_or(0), row.steps.len()));
        }
        for (server, (wait, calls)) in waits(&named, formatter) {
            add(&mut self.queued, server, share(wait, calls));
        }
        if let Some((Kind::ExceptionFrom, _)) = named.request.entry().outcome {
            let first = || (steps.title(), (*named.request.function).clone(), 0);
            self.failed.get_or_insert_with(first).2 += 1;
        }
        let sort = steps.title().replace(|character: char| character.is_ascii_digit(), "");
        self.keep_if_slow(sort, named);
    }

    fn keep_if_slow(&mut self, sort: Sort, named: NamedRequest) {
        let took = |named: &NamedRequest| named.request.entry().duration();
        let place = self.slowest.partition_point(|(_, other)| took(other) >= took(&named));
        self.slowest.insert(place, (sort.clone(), named));
        let mut of_its_sort = 0;
        self.slowest.retain(|(other, _)| {
            of_its_sort += usize::from(*other == sort);
            *other != sort || of_its_sort <= OF_ONE_SORT
        });
        self.slowest.truncate(SLOWEST);
    }
}

/// For each server: how long at least one of the request's calls lay in its mailbox, and how many did.
fn waits(named: &NamedRequest, formatter: EventFormatter) -> BTreeMap<String, (i64, usize)> {
    let (mut waits, mut reached) = (BTreeMap::<String, (i64, usize)>::new(), BTreeMap::new());
    let calls = named
        .request
        .hops
        .iter()
        .filter(|hop| hop.kind == HopKind::Call && !hop.is_to_the_system());
    for hop in calls {
        let (Some(server), Some(queued)) = (hop.to.as_id(), hop.queued) else { continue };
        let name =
            named.name(server).map_or_else(|| formatter.names().process(server), String::from);
        let (taken, until) =
            (hop.sent.saturating_add(queued), reached.entry(name.clone()).or_insert(hop.sent));
        let (wait, count) = waits.entry(name).or_default();
        *wait = wait.saturating_add(taken.saturating_sub(hop.sent.max(*until)).max(0));
        (*count, *until) = (*count + 1, taken.max(*until));
    }
    waits
}
