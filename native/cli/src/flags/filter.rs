//! The flags that choose which events `print` shows, beside those of its scope.

use std::sync::Arc;

use ferrotrace_format::Function;
use ferrotrace_views::FunctionFilter;
use ferrotrace_views::events::{Filter, Tag, pattern};
use globset::{Glob, GlobMatcher};
use regex::Regex;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Only events of these functions: shop, 'shop:pri*', 'MyApp.Repo.get/2'
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    only: Vec<GlobMatcher>,
    /// Only these tags (call, send, exit, mark, …) or classes (return, procs, running, gc, ports)
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = Tag::parse)]
    event: Vec<Tag>,
    /// Only events whose whole text matches one of these
    #[arg(long = "match", value_name = "REGEX", value_parser = pattern)]
    matching: Vec<Regex>,
    /// No events whose whole text matches
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    exclude: Vec<Regex>,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        Filter {
            functions: functions(&self.only),
            tags: self.event.clone(),
            matching: self.matching.clone(),
            exclude: self.exclude.clone(),
        }
    }
}

pub fn glob(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(text.trim())?.compile_matcher())
}

/// A glob can be for the module, the function, or that with its arity, in either syntax.
pub fn functions(globs: &[GlobMatcher]) -> Option<FunctionFilter> {
    let globs = (!globs.is_empty()).then(|| globs.to_vec())?;
    Some(Arc::new(move |Function { module, name, arity }| {
        let elixir =
            module.strip_prefix("Elixir.").map_or_else(|| format!(":{module}"), String::from);
        [(&**module, ':'), (&elixir, '.')].into_iter().any(|(module, mark)| {
            let spellings = [
                module.into(),
                format!("{module}{mark}{name}"),
                format!("{module}{mark}{name}/{arity}"),
            ];
            spellings.iter().any(|spelling| globs.iter().any(|glob| glob.is_match(spelling)))
        })
    }))
}
