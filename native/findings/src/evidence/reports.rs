//! Finds the reason and the stack in what OTP, Elixir and web servers log of a failure.

use std::sync::Arc;

use ferrotrace_format::records::{CodePlace, ProcessKind};
use ferrotrace_format::{Function, Id, Term};
use ferrotrace_text::text_of;

/// A report is searched to this depth.
const DEPTH: usize = 4;

/// Why something failed.
#[derive(Clone)]
pub enum Reason {
    /// As it was raised, without its stack.
    Term(Term),
    /// As Elixir has written it: `(RuntimeError) boom`.
    Text(String),
}

/// What a log event says of a failure.
pub struct Report {
    /// Who has written it, such as `gen_server`. One failure can have a report of each.
    pub author: Arc<str>,
    /// The process that failed, if that is not the one that logs.
    pub process: Option<Arc<Id>>,
    /// Its name, or else its initial call. It is mostly gone before a trace can ask.
    pub kind: Option<ProcessKind>,
    pub reason: Reason,
    /// The innermost frame first.
    pub stack: Vec<CodePlace>,
    pub last_message: Option<Term>,
}

/// A frame can have arguments in place of an arity.
fn frame(frame: &Term) -> Option<CodePlace> {
    let [Term::Atom(module), Term::Atom(name), arguments, rest @ ..] = frame.fields() else {
        return None;
    };
    let arity = arguments.as_integer().unwrap_or(arguments.items().len() as i64) as u8;
    let line = || {
        let characters = rest.first()?.property("file")?.items().iter();
        let path = String::from_iter(
            characters.filter_map(|code| char::from_u32(code.as_integer()?.try_into().ok()?)),
        );
        Some((file_name(&path)?.into(), rest.first()?.property("line")?.as_integer()?))
    };
    Some(CodePlace {
        function: Function { module: module.clone(), name: name.clone(), arity },
        line: line(),
    })
}

fn file_name(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|name| !name.is_empty())
}

fn stack(term: &Term) -> Option<Vec<CodePlace>> {
    frame(term.items().first()?)?;
    Some(term.items().iter().filter_map(frame).collect())
}

/// Parts `{Reason, Stack}` and `{Class, Reason, Stack}`.
pub fn with_stack(term: &Term) -> Option<(Term, Vec<CodePlace>)> {
    match term.fields() {
        [exit, inner] if exit.as_atom() == Some("EXIT") => with_stack(inner),
        [reason, frames] | [Term::Atom(_), reason, frames] => {
            Some((reason.clone(), stack(frames)?))
        }
        _ => None,
    }
}

/// Under a key of a map or of a list of pairs, anywhere near the top.
fn under<'a>(term: &'a Term, key: &str, depth: usize) -> Option<&'a Term> {
    let inner = || {
        let parts = term.get("report").into_iter().chain(term.items().first());
        parts.filter(|_| depth > 0).find_map(|part| under(part, key, depth - 1))
    };
    term.get(key).or_else(|| term.property(key)).or_else(inner)
}

/// A report of one of OTP's behaviours, of `proc_lib`, of a supervisor, or of a `Task`.
fn of_report(report: &Term) -> Option<Report> {
    let find = |key| under(report, key, DEPTH);
    let author = report.get("label")?.fields().first()?.as_atom()?.into();
    let failure = find("error_info").or_else(|| find("reason"))?;
    let (reason, stack) = with_stack(failure).unwrap_or_else(|| (failure.clone(), Vec::new()));
    let event = || find("queue")?.items().first();
    let registered = ["name", "registered_name"].into_iter().filter_map(find).find_map(|name| {
        let name = name.as_atom().or_else(|| name.fields().last()?.as_atom())?;
        Some(ProcessKind::Name(name.into()))
    });
    let initial_call = || Some(ProcessKind::Function(frame(find("initial_call")?)?.function));
    Some(Report {
        author,
        kind: registered.or_else(initial_call),
        process: find("offender").and_then(|child| child.property("pid")?.as_id()).cloned(),
        reason: Reason::Term(reason),
        stack,
        last_message: find("last_message").or_else(event).cloned(),
    })
}

/// The VM's own report has the reason with its stack as an argument. Cowboy's has one after the other.
fn of_arguments(arguments: &[Term]) -> Option<(Term, Vec<CodePlace>)> {
    let apart = || arguments.windows(2).find_map(|pair| Some((pair[0].clone(), stack(&pair[1])?)));
    arguments.iter().find_map(with_stack).or_else(apart)
}

/// From `(shop 0.1.0) lib/shop/cart.ex:12: anonymous fn/1 in Shop.Cart.add/2`.
fn written_frame(line: &str) -> Option<CodePlace> {
    let (place, call) = line.trim().split_once(": ").unwrap_or(("", line.trim()));
    let call = call
        .strip_prefix("anonymous fn")
        .and_then(|rest| Some(rest.split_once(" in ")?.1))
        .unwrap_or(call);
    let (names, arity) = match call.split_once('(') {
        Some((names, arguments)) => {
            (names, arguments.matches(", ").count() as u8 + u8::from(arguments != ")"))
        }
        None => {
            call.rsplit_once('/').and_then(|(names, arity)| Some((names, arity.parse().ok()?)))?
        }
    };
    let (module, name) = names.rsplit_once('.').filter(|_| !names.contains(' '))?;
    let module = module.strip_prefix(':').map_or_else(|| format!("Elixir.{module}"), String::from);
    let line = || {
        let (path, number) = place.rsplit(' ').next()?.rsplit_once(':')?;
        Some((file_name(path)?.into(), number.parse().ok()?))
    };
    Some(CodePlace {
        function: Function { module: module.into(), name: name.into(), arity },
        line: line(),
    })
}

/// What `Exception.format/3` writes, which Bandit and Plug log.
fn of_text(text: &str) -> Option<(Reason, Vec<CodePlace>)> {
    let (heading, rest) = text.split_once("** (")?.1.split_once('\n')?;
    let frames = rest.lines().filter(|line| line.starts_with("    ")).filter_map(written_frame);
    Some((Reason::Text(format!("({heading}")), frames.collect()))
}

/// `logged` is the `msg` of a log event.
pub fn read(logged: &Term) -> Option<Report> {
    let [kind, content] = logged.fields() else { return None };
    let (reason, stack) = match kind.as_atom() {
        Some("report") => return of_report(content),
        Some("string") => of_text(&text_of(content)?)?,
        _ if text_of(kind).is_some_and(|format| format.contains("maximum heap size reached")) => {
            let frames = content.items().iter().find_map(stack).unwrap_or_default();
            (Reason::Text("a heap that reached its max_heap_size".into()), frames)
        }
        _ => of_arguments(content.items()).map(|(reason, stack)| (Reason::Term(reason), stack))?,
    };
    Some(Report {
        author: "log".into(),
        process: None,
        kind: None,
        reason,
        stack,
        last_message: None,
    })
}
