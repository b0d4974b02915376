//! The flags that say how terms are written.

use ferrotrace_text::{Preferences, WHOLE};

#[derive(clap::Args)]
pub struct TermFlags {
    /// Show only these fields of a struct or record: Plug.Conn=host,status. Can be repeated
    #[arg(long, value_name = "NAME=FIELD,…", value_parser = fields)]
    fields: Vec<(String, Vec<String>)>,
    /// Write every list of integers as numbers, and none as a string
    #[arg(long)]
    no_strings: bool,
}

fn fields(text: &str) -> Result<(String, Vec<String>), String> {
    let bare = |name: &str| name.trim().trim_start_matches(['%', '#', ':']).to_string();
    let (name, fields) = text.split_once('=').ok_or("expected a name and fields: user=id,name")?;
    Ok((bare(name), fields.split(',').map(bare).collect()))
}

impl TermFlags {
    pub fn preferences(&self) -> Preferences {
        Preferences {
            fields: self.fields.iter().cloned().collect(),
            has_no_strings: self.no_strings,
        }
    }
}

/// What a `--width` means.
pub fn room(width: usize) -> usize {
    if width == 0 { WHOLE } else { width.min(WHOLE) }
}
