//! A finished profile, as the rows of `ferrotrace:analyze/1` or the lines of `ferrotrace:top/2`.

use ferrotrace_analysis::{By, Frame, Key, Profile, Replay};
use ferrotrace_format::{Function, Meta};
use ferrotrace_views::samples::{CpuKey, CpuTable, CpuView, Grouping, ProcessTable, overview};
use ferrotrace_views::{CaveatsText, Order, Syntax, Top};
use rustler::{Atom, Encoder, Env, NifMap, NifUnitEnum, Term};

use crate::vm::atoms;
use crate::vm::term_builder::{Builder, TablesFull};

#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(decode)]
enum RowsBy {
    Function,
    Module,
    Process,
}

#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(decode)]
enum Column {
    Own,
    Running,
    Waiting,
    Total,
    Calls,
    Max,
}

/// What `ferrotrace_profile` asks for, with `nil` for absent.
#[derive(NifMap)]
#[rustler(decode)]
pub struct Report {
    by: RowsBy,
    /// Module, function and arity, any of which can be left open.
    callers: Vec<(Option<String>, Option<String>, Option<u8>)>,
    sort: Option<Column>,
    elixir: bool,
    /// Whether the CPU samples are wanted even beside timed calls.
    samples: bool,
    /// For a table that comes under the leading processes: the lines of the findings, which go above those.
    overview: Option<Vec<String>>,
    /// Whether the trace is of one fun, and has ended with it.
    of_fun: bool,
    /// How many rows the table has. With none, every row is given as a map.
    limit: Option<usize>,
}

impl Report {
    pub fn profile(&self) -> Profile {
        Profile::new(match self.by {
            _ if !self.callers.is_empty() => By::Edge,
            RowsBy::Function => By::Function,
            RowsBy::Module => By::Module,
            RowsBy::Process => By::Process,
        })
    }

    /// The lines, or `{Rows, Notes}`, which for calls has the unattributed time as a third element.
    pub fn result<'a>(
        &self,
        env: Env<'a>,
        replay: &mut Replay<Profile>,
        metas: &[&Meta],
        builder: &mut Builder,
    ) -> Result<Term<'a>, TablesFull> {
        Profile::finish(replay, metas);
        let callee = |function: &Function| {
            self.callers.iter().any(|(module, name, arity)| {
                module.as_ref().is_none_or(|module| **module == *function.module)
                    && name.as_ref().is_none_or(|name| **name == *function.name)
                    && arity.is_none_or(|arity| arity == function.arity)
            })
        };
        let order = self.sort.map(|column| match column {
            Column::Own => Order::Own,
            Column::Running => Order::Running,
            Column::Waiting => Order::Waiting,
            Column::Total => Order::Total,
            Column::Calls => Order::Calls,
            Column::Max => Order::Max,
        });
        let syntax = if self.elixir { Syntax::Elixir } else { Syntax::Erlang };
        if self.samples || replay.cpu.total.samples > 0 && !replay.observer.is_timed() {
            let view = CpuView::new(replay, metas, syntax);
            let table = CpuTable::new(view, Grouping::By(replay.observer.by), order, &callee);
            return match (self.limit, &self.overview) {
                (Some(limit), Some(findings)) => {
                    let processes = ProcessTable::new(&replay.leaders, metas, syntax, None);
                    Ok(overview(&processes, &table, findings, limit).encode(env))
                }
                (Some(limit), None) => Ok(table.lines(limit).encode(env)),
                (None, _) => Ok((sample_rows(env, &table, builder)?, view.notes()).encode(env)),
            };
        }
        let top = Top { replay, metas, syntax, order, callee: &callee };
        Ok(match self.limit {
            Some(limit) => {
                let children = top.surviving_children().filter(|_| self.of_fun);
                Vec::from_iter(top.lines(limit).into_iter().chain(children)).encode(env)
            }
            None => {
                let notes = replay.caveats.all(top.spelling());
                (call_rows(env, &top, builder)?, notes, top.unattributed().wall).encode(env)
            }
        })
    }
}

/// The maps of rows that all have the same keys, so that their atoms are looked up once.
#[derive(Default)]
struct RowMaps<'a> {
    keys: Vec<Term<'a>>,
    maps: Vec<Term<'a>>,
}

impl<'a> RowMaps<'a> {
    /// Adds a map with `mfa` among its keys. One that is for no function has `{'_', '_', 0}` there.
    fn add(
        &mut self,
        env: Env<'a>,
        function: Option<&Function>,
        fields: impl Iterator<Item = (&'static str, Term<'a>)>,
        builder: &mut Builder,
    ) -> Result<(), TablesFull> {
        let none = || Function { module: "_".into(), name: "_".into(), arity: 0 }.to_term();
        let Some(mfa) =
            builder.build(env, &function.map_or_else(none, Function::to_term).into())?
        else {
            return Ok(());
        };
        let (names, values): (Vec<_>, Vec<_>) = fields.chain([("mfa", mfa)]).unzip();
        if self.keys.is_empty() {
            let key = |name| Some(Atom::from_str(env, name).ok()?.encode(env));
            self.keys = names.into_iter().filter_map(key).collect();
        }
        self.maps.extend(Term::map_from_term_arrays(env, &self.keys, &values).ok());
        Ok(())
    }
}

fn call_rows<'a>(
    env: Env<'a>,
    top: &Top,
    builder: &mut Builder,
) -> Result<Vec<Term<'a>>, TablesFull> {
    let mut rows = RowMaps::default();
    for row in top.rows() {
        let function =
            if let Key::Function(function) = &row.key { Some(&**function) } else { None };
        let figures = row.figures().map(|(name, value)| {
            (name, value.map_or(atoms::undefined().encode(env), |value| value.encode(env)))
        });
        let fields = figures.into_iter().chain([("muted", top.is_muted(row).encode(env))]);
        rows.add(env, function, fields, builder)?;
    }
    Ok(rows.maps)
}

fn sample_rows<'a>(
    env: Env<'a>,
    table: &CpuTable,
    builder: &mut Builder,
) -> Result<Vec<Term<'a>>, TablesFull> {
    let mut rows = RowMaps::default();
    for row in &table.rows {
        let function = if let CpuKey::Frame(Frame::Function(function)) = row.key {
            Some(function)
        } else {
            None
        };
        let figures = row.figures().map(|(name, value)| (name, value.encode(env)));
        let fields = figures.into_iter().chain([("name", table.label(row).encode(env))]);
        rows.add(env, function, fields, builder)?;
    }
    Ok(rows.maps)
}
