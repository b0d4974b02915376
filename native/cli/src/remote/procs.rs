//! The flag `--procs`. What is more than a name goes to the node as text, for `ferrotrace_lookup` to read.

use ferrotrace_format::Term;

#[derive(clap::Args)]
pub struct Procs {
    /// Only these processes: a name, pid, label or initial call as top prints it, '{supervisor,S}', new or existing
    #[arg(long, value_name = "PROCESS", value_parser = entries)]
    procs: Vec<Term>,
}

impl Procs {
    /// The option `procs`.
    pub fn term(&self) -> Option<Term> {
        match &Vec::from_iter(self.procs.iter().flat_map(Term::items).cloned())[..] {
            [] => None,
            [group] if matches!(group.as_atom(), Some("all" | "new" | "existing")) => {
                Some(group.clone())
            }
            entries => Some(Term::List(entries.into())),
        }
    }
}

/// Commas part them, but for those inside braces.
fn entries(text: &str) -> Result<Term, String> {
    let mut depth = 0;
    let is_comma = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    text.split(is_comma).map(|part| entry(part.trim())).collect::<Result<_, _>>().map(Term::List)
}

/// `MyApp.Repo` is an Elixir alias, and `:name` or `'Name'` an atom as it stands.
fn entry(text: &str) -> Result<Term, String> {
    if text.starts_with(|first: char| first.is_ascii_digit()) || text.contains(['<', '{', '/', ' '])
    {
        return Ok(Term::Binary(text.as_bytes().into()));
    }
    let is_alias =
        text.starts_with(|first: char| first.is_ascii_uppercase()) && !text.starts_with("Elixir.");
    let name =
        if is_alias { format!("Elixir.{text}") } else { text.trim_matches([':', '\'']).into() };
    let is_name = (1..=255).contains(&name.chars().count());
    is_name.then(|| Term::atom(&name)).ok_or("expected a name, a pid or an initial call".into())
}
