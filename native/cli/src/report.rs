//! `ferrotrace report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ferrotrace_analysis::Lookahead;
use ferrotrace_report::findings::{Doubt, Finding, Findings, Unseen};
use ferrotrace_report::{Facts, NOTHING_TO_REPORT, Survey, page};
use ferrotrace_views::{Syntax, json};
use serde_json::{Value, json};

use crate::choice;
use crate::input::{Events, Input, Next};
use crate::output::Output;
use crate::print::layout;
use crate::scope::{ScopeFlags, TimeFlags};
use crate::secrets::Redaction;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Also write a page to share, which opens offline
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// How to write names and terms [default: erlang; on a terminal, the trace's language]
    #[arg(long, value_parser = choice::syntax())]
    syntax: Option<Syntax>,
    #[command(flatten)]
    times: TimeFlags,
    #[command(flatten)]
    redaction: Redaction,
}

/// Reads the events of a scope. The survey is not finished.
pub fn survey(input: &Input, scope: &ScopeFlags, syntax: Syntax) -> Result<(Survey, Events)> {
    let mut survey = Survey::new(syntax, Lookahead::of(&input.files)?);
    let (scope, mut events, mut has_begun) = (scope.scope(), input.open(false, true)?, false);
    while let Next::Item(item) = events.next()?
        && !scope.is_past(&item)
    {
        if !scope.admits(&item) {
            continue;
        }
        let Some((event, meta)) = events.files.event().zip(events.files.meta()) else { break };
        if !std::mem::replace(&mut has_begun, true) {
            survey.begin(&event, meta, &events.metas());
        }
        survey.take(&event, meta);
        if scope.is_everything()
            && let Err(problem) = events.files.run(|event, meta| survey.take(event, meta))
        {
            events.report(&problem);
        }
        if survey.has_requests() {
            survey.take_requests(&events.metas());
        }
    }
    events.clear_progress();
    Ok((survey, events))
}

/// Adds the keys `findings`, `doubts` and `unseen` to a view.
pub fn with_findings(mut view: Value, findings: &Findings) -> Value {
    let found = |Finding { kind, subject, text, next }: &Finding| json!({"kind": kind, "subject": subject, "text": text, "next": next});
    let doubt = |Doubt { text, next }: &Doubt| json!({"text": text, "next": next});
    let unseen = |Unseen { what, option }: &Unseen| json!({"what": what, "option": option});
    view["findings"] = findings.all.iter().map(found).collect();
    view["doubts"] = findings.doubts.iter().map(doubt).collect();
    view["unseen"] = findings.unseen.iter().map(unseen).collect();
    view
}

pub fn write_page(facts: Facts, findings: &Findings, mut output: Output) -> Result<()> {
    output.write_all(page::report(facts, findings, layout(false)).as_bytes())?;
    Ok(output.finish()?)
}

pub fn run(
    Arguments { input, output, syntax, times, redaction }: &Arguments,
    out: &mut impl Write,
) -> Result<()> {
    let page = output.as_ref().map(|path| Output::new(path, &input.files)).transpose()?;
    let syntax =
        if page.is_some() { input.syntax_for_people(*syntax)? } else { input.syntax(*syntax)? };
    let (mut survey, events) = survey(&input.redacting(redaction.names()), &times.scope(), syntax)?;
    ensure!(!survey.is_empty(), NOTHING_TO_REPORT);
    let metas = events.metas();
    let facts = survey.finish(&metas);
    let findings = Findings::of(facts);
    page.map(|page| write_page(facts, &findings, page)).transpose()?;
    let as_json = || {
        let view = with_findings(
            json!({"file": output.as_ref().map(|path| path.to_string_lossy())}),
            &findings,
        );
        json::with_caveats(view, &facts.replay().caveats, events.is_complete(), facts.spelling())
    };
    if output.as_deref() != Some(Path::new("-")) {
        input.show(as_json, || findings.report(facts), out)?;
    }
    input.conclude(events)
}
