//! The units of the Tensix coprocessor.

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    None,
    Sync,
    Math,
    Sfpu,
    Unpack,
    Pack,
    #[strum(serialize = "cfg")]
    Config,
    #[strum(serialize = "thcon")]
    Scalar,
    #[strum(serialize = "tdma")]
    Counters,
    #[strum(serialize = "xmov")]
    Mover,
}

impl Unit {
    /// The block bits of a wait that hold this unit's instructions.
    pub fn blocked_by(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Counters => 1,
            Self::Sync => 1 << 1,
            Self::Pack => 1 | 1 << 2,
            Self::Unpack => 1 | 1 << 3,
            Self::Mover => 1 | 1 << 4,
            Self::Scalar => 1 | 1 << 5,
            Self::Math => 1 << 6,
            Self::Config => 1 << 7,
            Self::Sfpu => 1 << 8,
        }
    }
}
