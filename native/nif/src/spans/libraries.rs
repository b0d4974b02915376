//! What each library's events say of a span. docs/profiles.md lists them.

use ferrotrace_format::records::SpanKind;
use ferrotrace_recorder::{SPANS, SpanEnd, SpanName};
use rustler::Atom;

use self::keys::*;
use super::Emitted;
use crate::term::Term;

/// The first use makes them all, and that use is at load.
pub mod keys {
    rustler::atoms! {
        component, conn, duration, error, event, exception, failure, finch, handle_event,
        handle_params, host, job, live_component, live_view, method, mount, oban, phoenix, plug, plug_opts,
        plug_status, query, queue_time, reason, request, result, route, router_dispatch, socket, state, status,
        stop, total_time, view, worker, discard, nil,
        struct_name = "__struct__",
        wrapper_error = "Elixir.Plug.Conn.WrapperError",
        no_results = "Elixir.Ecto.NoResultsError",
        query_cast_error = "Elixir.Ecto.Query.CastError",
        cast_error = "Elixir.Ecto.CastError",
        stale_entry = "Elixir.Ecto.StaleEntryError",
        action_clause = "Elixir.Phoenix.ActionClauseError",
        internal_server_error, not_implemented, bad_gateway, service_unavailable, gateway_timeout,
    }
}

/// Phoenix and phoenix_ecto give these exceptions a status below 500, through a protocol.
const CLIENT_ERRORS: Atoms =
    &[action_clause, no_results, query_cast_error, cast_error, stale_entry];
/// The usual ones of Plug's names for a status from 500 up.
const SERVER_STATUSES: Atoms =
    &[internal_server_error, not_implemented, bad_gateway, service_unavailable, gateway_timeout];
/// A LiveView's client chooses the name of an event.
const MAX_EVENT_BYTES: usize = 60;

/// Fills in the name and the end. `None` if the event is not as its library emits it.
type Describe = fn(Emitted, &mut SpanName, &mut SpanEnd) -> Option<()>;
type Atoms = &'static [fn() -> Atom];

const LIBRARIES: [(Atoms, SpanKind, Describe); 8] = [
    (&[phoenix, router_dispatch], SpanKind::Http, routed),
    (&[plug, router_dispatch], SpanKind::Http, routed),
    (&[phoenix, live_view, mount], SpanKind::LiveView, live),
    (&[phoenix, live_view, handle_params], SpanKind::LiveView, live),
    (&[phoenix, live_view, handle_event], SpanKind::LiveView, live),
    (&[phoenix, live_component, handle_event], SpanKind::LiveView, live),
    (&[oban, job], SpanKind::Job, oban_job),
    (&[finch, request], SpanKind::Client, finch_request),
];

pub(super) fn count(emitted: Emitted) -> Option<()> {
    if emitted.ending.is(query()) {
        return ecto_query(emitted);
    }
    let has_raised = emitted.ending.is(exception());
    if !has_raised && !emitted.ending.is(stop()) {
        return None;
    }
    let mut end = SpanEnd { duration: emitted.time(duration())?, ..SpanEnd::default() };
    // By telemetry's convention, a span that has failed without raising has an `error`.
    let cause = emitted.get(&[if has_raised { reason() } else { error() }]);
    if has_raised || cause.is_some_and(|cause| !cause.is(nil())) {
        fail(emitted, cause, &mut end);
    }
    let is_named = |prefix: Atoms| {
        prefix.len() == emitted.prefix.len()
            && prefix
                .iter()
                .zip(emitted.prefix)
                .all(|(atom, &word)| Term::from(atom()).is_word(word))
    };
    if let Some(&(_, kind, describe)) = LIBRARIES.iter().find(|(prefix, ..)| is_named(prefix)) {
        let mut name = SpanName::new(kind);
        if describe(emitted, &mut name, &mut end).is_some() {
            SPANS.count(&name, end);
            return Some(());
        }
    }
    let mut name = SpanName::new(SpanKind::Span);
    name.atoms.extend_from_slice(emitted.prefix);
    SPANS.count(&name, end);
    Some(())
}

/// Plug wraps an exception that has a connection.
fn unwrapped<'a>(Emitted { env, .. }: Emitted<'a, '_>, cause: Term<'a>) -> Term<'a> {
    let is_wrapper = env.map_get(cause, struct_name()).is_some_and(|name| name.is(wrapper_error()));
    env.map_get(cause, reason()).filter(|_| is_wrapper).unwrap_or(cause)
}

/// Only an atom is kept of the cause, as the rest may be secret.
fn fail<'a>(emitted: Emitted<'a, '_>, cause: Option<Term<'a>>, end: &mut SpanEnd) {
    let (env, cause) = (emitted.env, cause.map(|cause| unwrapped(emitted, cause)));
    let name = |cause| {
        let tag = || env.tuple(cause)?.first().copied();
        env.map_get(cause, struct_name()).or_else(tag).unwrap_or(cause).atom()
    };
    (end.has_failed, end.error) = (true, cause.and_then(name));
}

/// The reason in a `result` of `{error, Reason}`.
fn fail_by_result(emitted: Emitted, end: &mut SpanEnd) {
    if let Some(&[tag, cause]) = emitted.get(&[result()]).and_then(|term| emitted.env.tuple(term))
        && tag.is(error())
    {
        fail(emitted, Some(cause), end);
    }
}

/// A request has failed if its status is from 500 up. Phoenix answers some exceptions with a lower one.
fn routed(emitted: Emitted, name: &mut SpanName, end: &mut SpanEnd) -> Option<()> {
    name.push(emitted.text(&[conn(), method()])?);
    name.push(b" ");
    name.push(emitted.text(&[route()])?);
    name.atoms
        .extend([plug(), plug_opts()].into_iter().map_while(|key| emitted.get(&[key])?.atom()));
    let raised = emitted.get(&[reason()]).map(|cause| unwrapped(emitted, cause));
    let status = match raised {
        Some(raised) => emitted.env.map_get(raised, plug_status()),
        None => emitted.get(&[conn(), status()]),
    };
    let is_among = |atoms: Atoms, word| atoms.iter().any(|one| Term::from(one()).is_word(word));
    end.has_failed = match (status.and_then(Term::small), status.and_then(Term::atom)) {
        (Some(status), _) => status >= 500,
        (_, Some(status)) if raised.is_some() => is_among(SERVER_STATUSES, status),
        _ => end.has_failed && !end.error.is_some_and(|error| is_among(CLIENT_ERRORS, error)),
    };
    end.error = end.error.filter(|_| end.has_failed);
    Some(())
}

fn live(emitted: Emitted, name: &mut SpanName, _: &mut SpanEnd) -> Option<()> {
    let module = emitted.get(&[component()]).or_else(|| emitted.get(&[socket(), view()]))?;
    name.atoms.extend([module.atom()?, *emitted.prefix.last()?]);
    let event = emitted.text(&[event()]).unwrap_or_default();
    name.push(&event[..event.len().min(MAX_EVENT_BYTES)]);
    Some(())
}

/// A job that returns `discard` stops as one that succeeds does.
fn oban_job(emitted: Emitted, name: &mut SpanName, end: &mut SpanEnd) -> Option<()> {
    name.push(emitted.text(&[job(), worker()]).or_else(|| emitted.text(&[worker()]))?);
    end.queued = emitted.time(queue_time());
    end.has_failed |=
        emitted.get(&[state()]).is_some_and(|is| is.is(failure()) || is.is(discard()));
    Some(())
}

/// Req's calls are Finch's.
fn finch_request(emitted: Emitted, name: &mut SpanName, end: &mut SpanEnd) -> Option<()> {
    name.push(emitted.text(&[request(), host()])?);
    fail_by_result(emitted, end);
    let response =
        emitted.get(&[result()]).and_then(|term| emitted.env.tuple(term)?.last().copied());
    let status = response.and_then(|response| emitted.env.map_get(response, status())?.small());
    end.has_failed |= status.is_some_and(|status| status >= 500);
    Some(())
}

/// Each repo chooses the start of its event's name. The time in the pool's queue is part of the total.
fn ecto_query(emitted: Emitted) -> Option<()> {
    let (duration, queued) = (emitted.time(total_time())?, emitted.time(queue_time()));
    let (mut name, mut end) =
        (SpanName::new(SpanKind::Query), SpanEnd { duration, queued, ..SpanEnd::default() });
    name.push_query(emitted.text(&[query()])?);
    fail_by_result(emitted, &mut end);
    SPANS.count(&name, end);
    Some(())
}
