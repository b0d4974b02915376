//! Reads the requests that traces have followed, for `print --tree`, `follow` and the exports.

use anyhow::Result;
use ferrotrace_analysis::requests::Requests;
use ferrotrace_format::Records;
use ferrotrace_views::requests::Named;
use ferrotrace_views::{Item, Syntax};

use crate::input::{Events, Next};

/// What [`read`] comes across.
pub enum Found<'a> {
    /// With the node whose pids are written without its name, and the records of its first trace.
    Request(Box<Named>, &'a str, &'a Records),
    /// Any event, as it goes by.
    Event(&'a Item<'a>),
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
            let metas = events.metas();
            let first =
                metas.iter().find(|meta| meta.identity == request.trace).unwrap_or(&metas[0]);
            take(Found::Request(
                Named::new(request, &metas, syntax).into(),
                events.home(),
                &first.records,
            ))?;
        }
    }
    Ok(events)
}
