//! The flags that choose which events `print` shows, beside those of its scope.

use ferrotrace_views::filter::{Filter, Tag, glob};
use globset::GlobMatcher;
use regex::Regex;

use crate::scope::ScopeFlags;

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
    #[arg(long = "match", value_name = "REGEX")]
    matching: Vec<Regex>,
    /// No events whose whole text matches
    #[arg(long, value_name = "REGEX")]
    exclude: Vec<Regex>,
}

impl FilterFlags {
    pub fn filter(&self, scope: &ScopeFlags) -> Filter {
        Filter {
            scope: scope.scope(),
            functions: self.only.clone(),
            tags: self.event.clone(),
            matching: self.matching.clone(),
            exclude: self.exclude.clone(),
        }
    }
}
