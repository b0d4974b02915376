//! A smaller trace, or one without its secrets.

use std::io::{self, Write};

use anyhow::{Context, Result};
use ferrotrace_analysis::calls::Placement;
use ferrotrace_analysis::driver::{Item, Outside, Query, QueryError};
use ferrotrace_format::{FileError, Keyed, Meta, Rewriter, Source};
use ferrotrace_views::events::ListingOptions;

use crate::job::{Format, Job, Written};

pub const FORMAT: Format =
    Format { name: "ftr", about: "A trace again, through the filters", write };

struct FilteredTrace<'a> {
    options: ListingOptions,
    /// The rewriter takes this at the first event, by when the header is known.
    out: Option<&'a mut dyn Write>,
    rewriter: Option<Rewriter<&'a mut dyn Write>>,
}

impl FilteredTrace<'_> {
    fn header(&self, meta: &Meta) -> Keyed {
        let mut header = meta.header.clone();
        header.extend(meta.is_elixir().then(|| ("language".into(), "elixir".into())));
        header.extend(
            self.options.filter.is_by_content().then(|| ("filtered".into(), "true".into())),
        );
        header
    }

    fn begin(&mut self, item: &Item) -> io::Result<()> {
        let Some(out) = self.out.take() else { return Ok(()) };
        if item.traces.metas.len() > 1 {
            return Err(io::Error::other(
                "a file holds one trace, and these are several; export each by itself",
            ));
        }
        self.rewriter = Some(Rewriter::new(out, self.header(item.meta), item.meta)?);
        Ok(())
    }

    fn keep(&mut self, item: &Item, is_kept: bool) -> Result<(), QueryError> {
        self.begin(item)?;
        if let Some(rewriter) = self.rewriter.as_mut().filter(|_| is_kept) {
            rewriter.add(&item.event, &item.event.parts()?, item.meta)?;
        }
        Ok(())
    }
}

impl Query for FilteredTrace<'_> {
    fn prepare(&mut self, source: &mut Source) -> Result<(), FileError> {
        source.look_for_records()
    }

    /// What says that events are missing stays, whatever else goes.
    fn take(&mut self, item: &Item) -> Result<(), QueryError> {
        self.keep(item, item.is_context() || self.options.admits(item, &Placement::default()))
    }

    fn skip(&mut self, item: &Item, why: Outside) -> Result<(), QueryError> {
        if why == Outside::After {
            Ok(())
        } else {
            self.keep(item, self.options.admits(item, &Placement::default()))
        }
    }
}

fn write(job: &Job, out: &mut dyn Write) -> Result<Written> {
    let options = ListingOptions { filter: job.filter.clone(), ..ListingOptions::default() };
    let mut trace = FilteredTrace { options, out: Some(out), rewriter: None };
    let driver = job.read(&mut trace)?;
    trace.rewriter.context("the trace has no event here")?.finish(driver.reading().metas[0])?;
    Ok(Written::with_losses(driver, None))
}
