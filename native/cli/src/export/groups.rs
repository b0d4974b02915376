//! Sorts the processes of timed calls into the groups on which their stacks stand. That takes a
//! pass of its own, as a process's name and its idleness are known only at the end.

use std::collections::BTreeMap;

use anyhow::Result;
use ferrotrace_analysis::{By, Group, Key, Profile, Row};
use ferrotrace_views::Label;

use super::Job;

/// A process that ran for less than one part in this many of its time has only waited.
const IDLE: i64 = 100;

#[derive(Default)]
pub struct Groups {
    pub names: Vec<String>,
    pub groups: Vec<Group>,
}

/// One whose calls have all returned was waiting for something, which is worth seeing.
fn is_idle(row: &Row) -> bool {
    row.unfinished > 0 && row.own.wall - row.own.waiting < row.own.wall / IDLE
}

impl Groups {
    pub fn read(job: &Job, folds_idle: bool) -> Result<Self> {
        let folds_idle = folds_idle && !job.running && job.scope.scope().processes.is_empty();
        if job.samples || !folds_idle && !job.by_process {
            return Ok(Groups::default());
        }
        let (mut replay, events) =
            job.scope.replay(&job.input().quiet(), Profile::new(By::Process), |_| Ok(()))?;
        let metas = events.metas();
        Profile::finish(&mut replay, &metas);
        let rows = &replay.observer.rows;
        let idle = rows.iter().filter(|row| folds_idle && is_idle(row)).count();

        let mut members = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let Key::Process(trace, id) = &row.key else { continue };
            let group = if idle > 1 && is_idle(row) {
                (format!("[{idle} processes that only waited]"), true)
            } else if job.by_process {
                let Label { pid, name } = Label::new(id, *trace, &metas, job.syntax());
                let name =
                    name.or_else(|| row.first.as_ref().map(|first| job.spelling().mfa(first)));
                (format!("({})", Label { pid, name }.kind()), false)
            } else {
                continue;
            };
            members.entry(group).or_default().push((*trace, id.clone()));
        }
        let group = |((name, is_flat), members)| (name, Group { members, is_flat });
        let (names, groups) = members.into_iter().map(group).unzip();
        Ok(Groups { names, groups })
    }
}
