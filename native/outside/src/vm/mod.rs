//! The VM's tables and structures. None of them is documented, and a release's executable may have no symbols.
//!
//! So each is searched for among the executable's variables, by what must be true of it, and then confirmed by
//! values that are known: the first two atoms, and the first process, which is `init`.

mod atoms;
mod fields;
mod origins;
mod process;
mod process_table;
mod release;
mod schedulers;
mod terms;

use std::path::Path;
use std::sync::Arc;

use ferrotrace_format::records::CodePlace;
use ferrotrace_format::{Id, IdKind};
use ferrotrace_stacks::{
    CodeMap, Memory, ModuleTable, Part, Places, RawSample, SampleNamer, SampledStack,
    return_from_first_call,
};

pub use self::atoms::Atoms;
pub use self::fields::Fields;
pub use self::origins::Origins;
pub use self::process::{Identity, Process, Status};
pub use self::process_table::ProcessTable;
pub use self::release::Release;
pub use self::schedulers::Scheduler;
use crate::refusal::Refusal;

/// A NIF that every VM has loaded before it reads its first file.
const KNOWN_NIF: (&str, &str) = ("prim_file", "open_nif");

/// The words of the executable's variables, in stretches, each with its address.
type Variables = [(usize, Vec<usize>)];

/// A VM whose layout has been confirmed.
pub struct Vm<M> {
    pub(crate) memory: Arc<M>,
    pub(crate) code: Arc<CodeMap>,
    pub(crate) release: Release,
    pub(crate) atoms: Atoms,
    pub(crate) table: ProcessTable,
    pub(crate) fields: Fields,
    pub(crate) schedulers: Vec<Scheduler>,
    pub(crate) modules: ModuleTable,
    pub(crate) places: Places,
    /// The name that its pids get.
    pub(crate) node: Arc<str>,
}

fn confirmed<T>(found: Option<T>, what: &'static str) -> Result<T, Refusal> {
    found.ok_or(Refusal::Unconfirmed(what))
}

/// Where in the JIT's code every NIF returns to.
fn nif_return(modules: &ModuleTable, atoms: &Atoms, memory: &impl Memory) -> Option<usize> {
    let is = |word, name: &str| atoms.name(word, memory).as_deref() == Some(name);
    modules.modules(memory).iter().find_map(|module| {
        let mut functions =
            module.functions(memory).take_while(|(key, _)| is(key.module, KNOWN_NIF.0));
        return_from_first_call(functions.find(|(key, _)| is(key.name, KNOWN_NIF.1))?.1, memory)
    })
}

impl<M: Memory> Vm<M> {
    /// `maps` is the text of the process's `/proc/PID/maps`, and `root` the folder that it sees as `/`.
    pub fn discover(memory: Arc<M>, maps: &str, root: &Path, node: &str) -> Result<Self, Refusal> {
        let reader = &*memory;
        let code = CodeMap::read(maps, root, reader, None);
        let is_vm = |(_, library): &(_, &ferrotrace_stacks::Library)| {
            library.file_name().to_string_lossy().starts_with("beam")
        };
        let (address_in_vm, executable) =
            confirmed(code.libraries().find(is_vm), "its executable")?;
        let release = confirmed(Release::find(executable, reader), "its release")?;
        let variables = executable.words(Part::Variables, reader);
        let atoms = confirmed(Atoms::find(&variables, executable, reader), "its table of atoms")?;
        let table =
            confirmed(ProcessTable::find(&variables, &release, reader), "its table of processes")?;
        let fields = Fields::learn(&table, &release, &atoms, &code, reader);
        let mut fields = confirmed(fields, "the layout of its processes")?;
        let modules = ModuleTable::find(executable, &code, reader);
        fields.layout.nif_return =
            confirmed(nif_return(&modules, &atoms, reader), "its way of calling NIFs")?;
        let schedulers =
            confirmed(Scheduler::find_all(&variables, reader), "the layout of its schedulers")?;
        let (code, places, node) = (Arc::new(code), Places::new(address_in_vm), node.into());
        Ok(Vm { memory, code, release, atoms, table, fields, schedulers, modules, places, node })
    }

    pub(crate) fn namer(&mut self) -> SampleNamer<'_, M> {
        let Vm { memory, places, fields, code, .. } = self;
        SampleNamer { memory: &**memory, places, layout: &fields.layout, code }
    }

    /// Its frames, as far as the first whose atoms do not exist.
    pub(crate) fn frames(&self, stack: &SampledStack) -> Vec<CodePlace> {
        let place = |(&key, line): (_, &Option<_>)| {
            Some(CodePlace {
                function: self.atoms.function(key, &*self.memory)?,
                line: line.clone(),
            })
        };
        stack.functions.iter().zip(&stack.lines).map_while(place).collect()
    }

    /// The addresses on the stack of a process that no normal scheduler runs. False if it has moved meanwhile.
    pub(crate) fn capture_saved(&self, process: &Process, raw: &mut RawSample) -> bool {
        let (memory, fields) = (&*self.memory, &self.fields);
        let Some(before) =
            fields.read(process.address, memory).filter(|words| words[0] as u64 == process.pid)
        else {
            return false;
        };
        ferrotrace_stacks::capture_saved(
            &before,
            before[fields.resumes_at],
            memory,
            &fields.layout,
            &self.code,
            raw,
        );
        fields
            .read(process.address, memory)
            .is_some_and(|after| fields.has_stood_still(&before, &after))
    }

    /// What names a process now. `None` if it has gone, or is in the middle of a collection.
    pub(crate) fn identity(&self, pid: u64) -> Option<Identity> {
        let memory = &*self.memory;
        let process = Process::read(self.table.address_of(pid, memory)?, &self.fields, memory);
        process.filter(|process| process.pid == pid)?.identity(&self.fields, &self.atoms, memory)
    }

    /// The pid that a word of the VM's stands for.
    pub(crate) fn id(&self, pid: u64) -> Arc<Id> {
        let words = self.table.number_and_serial(pid).into();
        Arc::new(Id { kind: IdKind::Pid, node: self.node.clone(), creation: 0, words })
    }
}
