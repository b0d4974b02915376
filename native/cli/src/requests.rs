//! Reads the requests that traces have followed, for `print --tree`, `follow` and the exports.

use anyhow::Result;
use ferrotrace_analysis::requests::Requests;
use ferrotrace_views::requests::Named;
use ferrotrace_views::{Item, Syntax};

use crate::input::{Events, Input, Next};

/// What [`read`] comes across.
pub enum Found<'a> {
    /// With the node whose pids are written without its name.
    Request(Named, &'a str),
    /// Any event, as it goes by.
    Event(&'a Item<'a>),
}

/// Whether any of the traces follows requests. A pipe cannot be asked, as it can be read only once.
pub fn are_followed(input: &Input) -> Result<bool> {
    if !input.files.iter().all(|path| path.is_file()) {
        return Ok(false);
    }
    let mut events = input.quiet().open(false, false)?;
    events.next()?;
    Ok(events.metas().iter().any(|meta| meta.follows))
}

/// Shows `take` each request as it ends.
pub fn read(
    mut events: Events,
    syntax: Syntax,
    mut take: impl FnMut(Found) -> Result<()>,
) -> Result<Events> {
    let mut requests = Requests::default();
    let mut is_over = false;
    while !is_over {
        match events.next()? {
            Next::Item(item) => {
                requests.take(&item.event, item.meta);
                let taken = take(Found::Event(&item));
                events.skip_malformed(taken)?;
            }
            Next::Pause => {}
            Next::End => {
                requests.finish();
                is_over = true;
            }
        }
        if !requests.is_expecting() {
            requests.expect(&events.metas());
        }
        for request in requests.ready.drain(..) {
            take(Found::Request(Named::new(request, &events.metas(), syntax), events.home()))?;
        }
    }
    Ok(events)
}
