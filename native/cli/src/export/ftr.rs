//! A smaller trace, or one without its secrets.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use ferrotrace_analysis::{Caveats, Placement};
use ferrotrace_format::{Keyed, Meta, Rewriter};
use ferrotrace_views::filter::Filter;
use ferrotrace_views::{WHOLE, Wording};

use super::{Job, Written};
use crate::input::Next;

fn header(meta: &Meta, filter: &Filter) -> Keyed {
    let mut header = meta.header.clone();
    header.extend(meta.is_elixir().then(|| ("language".into(), "elixir".into())));
    header.extend(filter.is_by_content().then(|| ("filtered".into(), "true".into())));
    header
}

pub fn write(job: &Job, filter: &Filter, out: &mut impl Write) -> Result<Written> {
    let (mut events, mut caveats) =
        (job.input().open_with_records(false, true)?, Caveats::default());
    ensure!(
        events.metas().len() == 1,
        "a file holds one trace, and these are several; export each by itself"
    );
    let (mut unused, mut rewriter) = (Some(out), None);
    while let Next::Item(item) = events.next()?
        && !filter.scope.is_past(&item)
    {
        if let Some(out) = unused.take() {
            rewriter = Some(Rewriter::new(out, header(item.meta, filter), item.meta)?);
        }
        let Ok(parts) = item.event.parts() else {
            events.report(&"skipped an event that does not follow the format");
            continue;
        };
        let text = || {
            let wording = Wording::new(job.syntax(), item.meta.node(), WHOLE, false);
            let wording = wording.with_records(&item.meta.records);
            wording.event(item.event.kind, &parts, &Placement::default()).0
        };
        // What says that events are missing stays, whatever else goes.
        let record = item.event.record();
        let is_loss = record.as_ref().is_some_and(|(kind, _)| kind.is_context());
        if let Some(rewriter) = &mut rewriter
            && (is_loss && filter.scope.admits(&item) || filter.admits(&item, text))
        {
            record.inspect(|(kind, data)| caveats.note(*kind, data));
            rewriter.add(&item.event, &parts, item.meta)?;
        }
    }
    let Some(rewriter) = rewriter else { bail!("the trace has no event here") };
    rewriter.finish(events.metas()[0])?;
    Ok(job.written(caveats, events))
}
