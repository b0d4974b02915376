//! Says whose code each module is, and which language the VM runs, for the header of a trace.
//!
//! src/vm/ferrotrace_origins.erl has the same rules, but asks the applications that are loaded. From outside, a
//! release's applications are known from its boot script, and any other module by where it was compiled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrotrace_format::{Keyed, Term, external};
use ferrotrace_stacks::{Memory, Module, ModuleTable};
use ferrotrace_text::family::{Origin, family};

use super::atoms::Atoms;

/// The applications of OTP, Elixir and Gleam.
const PLATFORM: &str = "asn1 common_test compiler crypto debugger dialyzer diameter edoc eldap erts et eunit ftp inets \
    kernel megaco mnesia observer odbc os_mon parsetools public_key reltool runtime_tools sasl snmp ssh ssl stdlib \
    syntax_tools tftp tools wx xmerl eex elixir ex_unit hex iex logger mix ferrotrace gleam_stdlib gleam_erlang gleam_otp";
/// The folders in which Mix, rebar3 and Gleam keep what they fetch.
const FETCHED: [&str; 3] = ["deps", "_build", "packages"];
/// A header names at most so many modules one by one.
const MOST_EXCEPTIONS: usize = 300;

/// By module. `None` for one that is loaded, and of which nothing tells.
#[derive(Default)]
pub struct Origins(BTreeMap<Arc<str>, Option<Origin>>);

fn is_platform(application: &str) -> bool {
    PLATFORM.split(' ').any(|name| name == application)
}

/// The name and the keys of each application that a boot script loads.
fn applications(script: &Term) -> Vec<(&str, &Term)> {
    fn loaded(step: &Term) -> Option<(&str, &Term)> {
        let [_, name, keys] = step.fields().get(1)?.fields().get(2)?.items().first()?.fields()
        else {
            return None;
        };
        Some((name.as_atom()?, keys))
    }
    script.fields().get(2).map_or(&[][..], Term::items).iter().filter_map(loaded).collect()
}

fn atoms_under<'a>(keys: &'a Term, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    keys.property(key).into_iter().flat_map(Term::items).filter_map(Term::as_atom)
}

fn by_source(module: &Module, memory: &impl Memory) -> Option<Origin> {
    let compilation = external::parse_whole(module.compilation(memory)?.get(1..)?).ok()?;
    let characters = compilation.property("source")?.items().iter();
    let path = String::from_iter(
        characters.filter_map(|one| char::from_u32(one.as_integer()?.try_into().ok()?)),
    );
    let folders = Vec::from_iter(path.split('/'));
    Some(match () {
        _ if folders
            .windows(2)
            .any(|pair| matches!(pair[0], "lib" | "erlang") && is_platform(pair[1])) =>
        {
            Origin::Platform
        }
        _ if folders.iter().any(|folder| FETCHED.contains(folder)) => Origin::Library,
        _ => Origin::Own,
    })
}

impl Origins {
    /// The program's own applications are those that no other needs, and those that go with one of them by name or
    /// by version, as the parts of an umbrella do.
    pub fn of_boot_script(script: &Term) -> Self {
        let all = applications(script);
        let program = Vec::from_iter(all.iter().filter(|(name, _)| !is_platform(name)));
        let needs = |keys| {
            atoms_under(keys, "applications").chain(atoms_under(keys, "included_applications"))
        };
        let needed = BTreeSet::from_iter(program.iter().flat_map(|(_, keys)| needs(keys)));
        let tops = Vec::from_iter(program.iter().filter(|(name, _)| !needed.contains(name)));
        let mut origins = Origins::default();
        for (name, keys) in &all {
            let goes_with = |(top, its_keys): &(&str, &Term)| {
                family(top) == family(name)
                    || its_keys.property("vsn") == keys.property("vsn")
                        && atoms_under(its_keys, "applications").any(|part| part == *name)
            };
            let origin = match () {
                _ if is_platform(name) => Origin::Platform,
                _ if tops.iter().any(|top| goes_with(top)) => Origin::Own,
                _ => Origin::Library,
            };
            origins
                .0
                .extend(atoms_under(keys, "modules").map(|module| (module.into(), Some(origin))));
        }
        origins
    }

    /// Adds the modules that have been loaded since the last call.
    pub fn add_loaded(&mut self, table: &ModuleTable, atoms: &Atoms, memory: &impl Memory) {
        for module in table.modules(memory) {
            let name = module
                .functions(memory)
                .next()
                .and_then(|(first, _)| atoms.name(first.module, memory));
            if let Some(name) = name.filter(|name| !name.contains(' ')) {
                self.0.entry(name).or_insert_with(|| by_source(&module, memory));
            }
        }
    }

    /// Modules are named by family. One that differs from most of its family is named whole, after `=`.
    pub fn header(&self) -> Keyed {
        let mut families = BTreeMap::<&str, Vec<(&str, Origin)>>::new();
        for (module, origin) in
            self.0.iter().filter_map(|(module, origin)| Some((&**module, (*origin)?)))
        {
            families.entry(family(module)).or_default().push((module, origin));
        }
        let (mut entries, mut exceptions) = (Vec::new(), Vec::new());
        for (name, members) in families {
            let count =
                |origin: &Origin| members.iter().filter(|member| member.1 == *origin).count();
            let usual = Origin::KEYS
                .map(|(_, origin)| origin)
                .into_iter()
                .max_by_key(count)
                .unwrap_or(Origin::Own);
            entries.push((name.to_string(), usual));
            exceptions.extend(
                members
                    .iter()
                    .filter(|(_, its)| *its != usual)
                    .map(|(module, its)| (format!("={module}"), *its)),
            );
        }
        exceptions.sort_by_key(|(_, origin)| *origin != Origin::Own);
        entries.extend(exceptions.into_iter().take(MOST_EXCEPTIONS));
        let list = |(key, origin): (&str, Origin)| {
            let names = entries.iter().filter(|(_, its)| *its == origin).map(|(name, _)| &**name);
            (key.into(), Vec::from_iter(names).join(" "))
        };
        let has = |prefix: &str| self.0.keys().any(|module| module.starts_with(prefix));
        let language = [("Elixir.", "elixir"), ("gleam@", "gleam")]
            .into_iter()
            .find(|(prefix, _)| has(prefix));
        Origin::KEYS
            .into_iter()
            .map(list)
            .chain(language.map(|(_, name)| ("language".into(), name.into())))
            .collect()
    }
}
