//! The NIFs of `redact`: what Erlang asks about secret keys, and what it tells a recorder of the node.

use ferrotrace_debug_info as debug_info;
use ferrotrace_format::{BlockWriter, RecordKind, SecretNames, Shape, external};
use ferrotrace_recorder::{CodeFolder, Hint};
use rustler::{Atom, Binary, Decoder, Env, Error, NifResult, Term};

use crate::callbacks::own_records;
use crate::vm::atoms;
use crate::vm::host::Handle;
use crate::vm::posix::NativePath;
use crate::walker::Walker;

/// So much of one entry of an application's environment is searched for secrets.
const ENTRY_BYTES: usize = 32 << 10;
const ENTRY_SHAPE: Shape = Shape { bytes: 0, term_bytes: ENTRY_BYTES, event_symbols: 8192 };

/// The option `redact`, as `ferrotrace_secrets:settings/1` gives it.
pub struct SecretKeys(pub SecretNames);

impl<'a> Decoder<'a> for SecretKeys {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (names, has_common, others): (Vec<String>, bool, Vec<Binary>) = term.decode()?;
        // A key that no recording can hold, such as a closure, is under no value there.
        let terms = others.iter().filter_map(|bytes| external::parse_whole(bytes.get(1..)?).ok());
        Ok(SecretKeys(SecretNames::new(names, has_common).with_terms(terms.collect())))
    }
}

#[rustler::nif]
fn is_secret_name(name: Binary, keys: SecretKeys) -> bool {
    keys.0.has(&name)
}

#[rustler::nif]
fn recorder_add_cookie(handle: Handle, cookie: String) -> Atom {
    handle.recorder().hint(Hint::Cookie(cookie));
    atoms::ok()
}

#[rustler::nif]
fn recorder_add_secret_key(handle: Handle, name: String) -> Atom {
    handle.recorder().hint(Hint::Key(name));
    atoms::ok()
}

/// Has the recorder learn the secrets in `{Key, Value}`. Nothing of it is recorded.
#[rustler::nif]
fn recorder_add_configuration<'a>(
    env: Env<'a>,
    handle: Handle,
    entry: Term<'a>,
) -> NifResult<Atom> {
    let (recorder, mut payload) = (handle.recorder(), Vec::new());
    let mut block = BlockWriter::new(ENTRY_SHAPE).or(Err(Error::BadArg))?;
    block.start(0, 0, 0);
    let write = |walker: &mut Walker<'a, '_>| walker.own(entry.into(), ENTRY_BYTES);
    own_records::record(env.into(), (0, 0), RecordKind::Mark, write)(&mut block, &recorder.host);
    block.encode(&*recorder.host, &mut payload);
    recorder.hint(Hint::Configuration(payload));
    rustler::schedule::consume_timeslice(env, (1 + block.size() / 1024).min(100) as i32);
    Ok(atoms::ok())
}

/// Each folder comes with whether it is OTP's.
#[rustler::nif]
fn recorder_set_code_path(handle: Handle, folders: Vec<(NativePath, bool)>) -> Atom {
    let folder = |(NativePath(path), is_otp)| CodeFolder { path, is_otp };
    handle.recorder().hint(Hint::CodePath(folders.into_iter().map(folder).collect()));
    atoms::ok()
}

/// The name and the fields of each record that a `.beam` file defines.
#[rustler::nif(schedule = "DirtyIo")]
fn read_records(path: NativePath) -> Vec<(String, Vec<String>)> {
    let records = debug_info::records(&path.0);
    records.iter().map(|record| (record.name.clone(), record.fields.clone())).collect()
}
