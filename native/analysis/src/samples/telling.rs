//! The few frames of a stack that tell where a process is.

use ferrotrace_format::records::CodePlace;
use ferrotrace_text::family::{Origin, named_function};

use crate::driver::Traces;

/// The frames that say where in the code a stack is: the innermost of the program's own, or else of a library,
/// and its caller. Where both are of one module, the next caller follows. Code that a macro has put at a file's
/// first line is no such caller.
pub fn telling_frames<'a>(stack: &'a [CodePlace], traces: &Traces) -> Vec<&'a CodePlace> {
    let origin = |place: &CodePlace| traces.origins.of(&place.function.module);
    let has = |wanted: &Origin| stack.iter().any(|place| origin(place) == *wanted);
    let Some(wanted) = [Origin::Own, Origin::Library].into_iter().find(has) else {
        return stack.iter().take(1).collect();
    };
    let mut frames = Vec::<&CodePlace>::new();
    for place in stack.iter().filter(|place| origin(place) == wanted) {
        let function = named_function(&place.function);
        let is_known = frames.iter().any(|known| named_function(&known.function) == function);
        let is_generated = matches!(place.line, Some((_, 1))) && !frames.is_empty();
        let is_wanted = match frames[..] {
            [] | [_] => true,
            [first, second] => first.function.module == second.function.module,
            _ => false,
        };
        frames.extend((is_wanted && !is_known && !is_generated).then_some(place));
    }
    frames
}
