//! A finished profile, as the rows of `ferrotrace:analyze/1` or the lines of `ferrotrace:top/2`.

use ferrotrace_analysis::{By, Key, Profile, Replay};
use ferrotrace_format::{Function, Meta};
use ferrotrace_views::{CaveatsText, Order, Syntax, Top};
use rustler::{Atom, Encoder, Env, NifMap, NifUnitEnum, Term};

use crate::atoms;
use crate::batch::{Builder, TablesFull};

#[derive(NifUnitEnum, Clone, Copy)]
#[rustler(decode)]
enum Grouping {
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
    by: Grouping,
    /// Module, function and arity, any of which can be left open.
    callers: Vec<(Option<String>, Option<String>, Option<u8>)>,
    sort: Option<Column>,
    elixir: bool,
    /// How many rows the table has. With none, every row is given as a map.
    limit: Option<usize>,
}

impl Report {
    pub fn profile(&self) -> Profile {
        Profile::new(match self.by {
            _ if !self.callers.is_empty() => By::Edge,
            Grouping::Function => By::Function,
            Grouping::Module => By::Module,
            Grouping::Process => By::Process,
        })
    }

    /// The lines, or `{Rows, Notes}`.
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
        let top = Top { replay, metas, syntax, order, callee: &callee };
        if let Some(limit) = self.limit {
            return Ok(top.lines(limit).encode(env));
        }
        let (mut keys, mut rows) = (Vec::new(), Vec::new());
        for row in top.rows() {
            let mfa = match &row.key {
                Key::Function(function) => function.to_term(),
                _ => Function { module: "_".into(), name: "_".into(), arity: 0 }.to_term(),
            };
            let Some(mfa) = builder.build(env, &mfa.into())? else { continue };
            let figures = row.figures();
            if keys.is_empty() {
                let names = ["mfa", "muted"].into_iter().chain(figures.map(|(name, _)| name));
                keys.extend(
                    names.filter_map(|name| Some(Atom::from_str(env, name).ok()?.encode(env))),
                );
            }
            let numbers = figures.map(|(_, value)| {
                value.map_or(atoms::undefined().encode(env), |value| value.encode(env))
            });
            let values = [&[mfa, top.is_muted(row).encode(env)], &numbers[..]].concat();
            rows.extend(Term::map_from_term_arrays(env, &keys, &values));
        }
        Ok((rows, replay.caveats.all(top.spelling())).encode(env))
    }
}
