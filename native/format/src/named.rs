//! Enums whose variants each have a name, which is their atom in Erlang and their word in a flag.

/// What [`named_enum!`](crate::named_enum) defines.
pub trait Named: Copy + 'static {
    /// Every variant, with its name.
    const NAMES: &[(&str, Self)];
}

/// Defines such an enum.
#[macro_export]
macro_rules! named_enum {
    ($(#[$doc:meta])* $enum:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        #[allow(missing_docs)]
        pub enum $enum { $($(#[$variant_doc])* $variant,)* }

        impl $enum {
            /// Every variant, by number.
            pub const ALL: [$enum; [$($name),*].len()] = [$($enum::$variant),*];

            /// The atom that stands for it in Erlang.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// The reverse of [`Self::name`].
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|variant| variant.name() == name)
            }
        }

        impl $crate::Named for $enum {
            const NAMES: &[(&str, Self)] = &[$(($name, $enum::$variant)),*];
        }

        impl $crate::FromTerm for $enum {
            fn from_term(term: &$crate::Term) -> Option<Self> {
                Self::from_name(term.as_atom()?)
            }
        }
    };
}
