//! The drain's side of `redact`: its scrubber, and reading what the program's code says of secrets.
//!
//! A block can only go out once the records in it are known, so the drain reads the code itself. It does
//! that when a block first needs it, and at a pace that keeps within the trace's budget.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ferrotrace_debug_info::{self as debug_info, Argument};
use ferrotrace_format::{CodeWanted, Scrubber};

use crate::sync::locked;

/// Reading takes this part of the budget, which leaves the rest to the events.
const SHARE_OF_BUDGET: f64 = 0.5;
/// It may be ahead of its pace by this much, as the budget saves up for a burst.
const BURST: Duration = Duration::from_secs(1);

/// A folder on the code path.
pub struct CodeFolder {
    /// Where it is.
    pub path: PathBuf,
    /// OTP's modules are read only if they are traced.
    pub is_otp: bool,
}

/// What a trace's owner finds out on the node, for the drain to learn from.
pub enum Hint {
    /// One of the node's cookies.
    Cookie(String),
    /// A key that the program calls secret.
    Key(String),
    /// The payload of a block that has entries of an application's environment.
    Configuration(Vec<u8>),
    /// Where the modules are. It is given again when code has been loaded.
    CodePath(Vec<CodeFolder>),
}

/// The hints that the drain has yet to take.
pub type Hints = Arc<Mutex<Vec<Hint>>>;

/// A file to read.
enum Job {
    Records(PathBuf),
    /// A traced module, with the names of its arguments.
    Module(String),
}

pub struct Redaction {
    pub scrubber: Scrubber,
    hints: Hints,
    folders: Vec<CodeFolder>,
    /// Each module's file and whether it is OTP's, once the folders have been listed.
    files: Option<HashMap<String, (PathBuf, bool)>>,
    has_wanted_records: bool,
    jobs: VecDeque<Job>,
    /// When each file had last changed, as its records and as its arguments were read.
    read: [HashMap<PathBuf, SystemTime>; 2],
    /// The seconds that reading may take in a second. `None` is no limit.
    pace: Option<f64>,
    /// When the reading so far is paid for.
    paid_at: Instant,
}

impl Redaction {
    /// `budget` is in CPUs.
    pub fn new(scrubber: Scrubber, hints: Hints, budget: Option<f64>) -> Self {
        Redaction {
            scrubber,
            hints,
            folders: Vec::new(),
            files: None,
            has_wanted_records: false,
            jobs: VecDeque::new(),
            read: Default::default(),
            pace: budget.filter(|&cpus| cpus > 0.0).map(|cpus| SHARE_OF_BUDGET * cpus),
            paid_at: Instant::now(),
        }
    }

    pub fn take_hints(&mut self) {
        let hints = std::mem::take(&mut *locked(&self.hints));
        for hint in hints {
            match hint {
                Hint::Cookie(cookie) => self.scrubber.add_cookie(&cookie),
                Hint::Key(name) => self.scrubber.declare_key(name),
                Hint::Configuration(block) => self.scrubber.learn_configuration(block),
                Hint::CodePath(folders) => {
                    (self.folders, self.files, self.has_wanted_records) = (folders, None, false);
                    self.scrubber.forget_modules();
                }
            }
        }
    }

    /// Plans to read what the blocks so far need, and with `records` all of the program's records.
    pub fn plan(&mut self, records: bool) {
        let CodeWanted { modules, records: has_tuples } = self.scrubber.take_wanted();
        self.jobs.extend(modules.into_iter().map(Job::Module));
        if (records || has_tuples) && !std::mem::replace(&mut self.has_wanted_records, true) {
            let files = self.files.get_or_insert_with(|| list(&self.folders));
            // Elixir's modules have structs, which name their own fields.
            let of_program =
                files.iter().filter(|(name, file)| !file.1 && !name.starts_with("Elixir."));
            self.jobs.extend(of_program.map(|(_, (path, _))| Job::Records(path.clone())));
        }
    }

    /// How long to wait before [`Self::read_next`]. `None` if there is nothing more to read.
    pub fn pause(&self) -> Option<Duration> {
        let ahead = self.paid_at.saturating_duration_since(Instant::now());
        (!self.jobs.is_empty()).then(|| ahead.saturating_sub(BURST))
    }

    /// Reads one file. `cpu_time` gives this thread's.
    pub fn read_next(&mut self, cpu_time: fn() -> Option<Duration>) {
        let before = cpu_time();
        match self.jobs.pop_front() {
            Some(Job::Records(path)) => self.read_records(&path),
            Some(Job::Module(module)) => self.read_module(&module),
            None => {}
        }
        if let Some((pace, (after, before))) = self.pace.zip(cpu_time().zip(before)) {
            self.paid_at = self.paid_at.max(Instant::now()) + (after - before).div_f64(pace);
        }
    }

    fn read_records(&mut self, path: &Path) {
        if !is_unread(&mut self.read[0], path) {
            return;
        }
        for record in debug_info::records(path) {
            self.scrubber.define_record(&record.name, &record.fields);
        }
    }

    fn read_module(&mut self, module: &str) {
        let files = self.files.get_or_insert_with(|| list(&self.folders));
        let listed = files.get(module).map(|(path, _)| path.clone());
        // It can have been compiled since the folders were listed.
        let candidates =
            self.folders.iter().map(|folder| folder.path.join(format!("{module}.beam")));
        let Some(path) = listed.into_iter().chain(candidates).find(|path| path.is_file()) else {
            return;
        };
        if !module.starts_with("Elixir.") {
            self.read_records(&path);
        }
        if !is_unread(&mut self.read[1], &path) {
            return;
        }
        debug_info::arguments(&path, |Argument { function, arity, index, name }| {
            self.scrubber.name_argument(module, (function, arity), index, name);
        });
    }
}

/// Notes the file as read, and says whether it had not been since its last change.
fn is_unread(read: &mut HashMap<PathBuf, SystemTime>, path: &Path) -> bool {
    let changed = path.metadata().and_then(|file| file.modified());
    changed.is_ok_and(|changed| read.insert(path.into(), changed) != Some(changed))
}

/// Of several files for one module, the VM loads that in the first folder.
fn list(folders: &[CodeFolder]) -> HashMap<String, (PathBuf, bool)> {
    let mut files = HashMap::new();
    for folder in folders {
        for entry in folder.path.read_dir().into_iter().flatten().flatten() {
            if let Some(module) =
                entry.file_name().to_str().and_then(|name| name.strip_suffix(".beam"))
            {
                files.entry(module.into()).or_insert_with(|| (entry.path(), folder.is_otp));
            }
        }
    }
    files
}
