//! Sorts the processes of timed calls into the groups on which their stacks stand. That takes a
//! pass of its own, as a process's name and its idleness are known only at the end.

use std::collections::BTreeMap;

use anyhow::Result;
use ferrotrace_analysis::calls::{By, Profile, ProfileRow, RowKey};
use ferrotrace_analysis::replay::Replay;
use ferrotrace_analysis::stacks::{ProcessGroup, StackSource};

use crate::job::Job;

/// A process that ran for less than one part in this many of its time has only waited.
const IDLE: i64 = 100;

/// One whose calls have all returned was waiting for something, which is worth seeing.
fn is_idle(row: &ProfileRow) -> bool {
    row.unfinished > 0 && row.own.wall - row.own.waiting < row.own.wall / IDLE
}

pub fn groups(job: &Job, folds_idle: bool) -> Result<Vec<ProcessGroup>> {
    let folds_idle = folds_idle && !job.is_running_only && job.settings.scope.processes.is_empty();
    if job.source != StackSource::Any || !folds_idle && !job.is_by_process {
        return Ok(Vec::new());
    }
    let mut replay = Replay::new(Profile::new(By::Process));
    let driver = job.read(&mut replay)?;
    let (rows, reading) = (&replay.observer.rows, driver.reading());
    let idle = rows.iter().filter(|row| folds_idle && is_idle(row)).count();

    let mut members = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let RowKey::Process(trace, id) = &row.key else { continue };
        let group = if idle > 1 && is_idle(row) {
            (format!("[{idle} processes that only waited]"), true)
        } else if job.is_by_process {
            let label =
                reading.label(id, *trace).or_function(row.first.as_deref(), reading.names());
            (format!("({})", label.kind()), false)
        } else {
            continue;
        };
        members.entry(group).or_default().push((*trace, id.clone()));
    }
    Ok(members
        .into_iter()
        .map(|((name, is_flat), members)| ProcessGroup { name, members, is_flat })
        .collect())
}
