//! C structures, decoded from bytes without `unsafe`.

pub trait Plain: Sized {
    /// `bytes` holds at least `size_of::<Self>()` bytes.
    fn decode(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Plain for $number {
            fn decode(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default())
            }
        }
    )*};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl<T: Plain, const N: usize> Plain for [T; N] {
    fn decode(bytes: &[u8]) -> Self {
        std::array::from_fn(|index| T::decode(&bytes[index * size_of::<T>()..]))
    }
}

pub fn decode_all<T: Plain>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(T::decode)
}

/// Declares structures with C's layout. A field whose name starts with `_` only holds a place.
macro_rules! records {
    ($($(#[$note:meta])* $name:ident { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Debug, Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $kind),* }

        impl $crate::record::Plain for $name {
            fn decode(bytes: &[u8]) -> Self {
                Self { $($field: <$kind>::decode(&bytes[std::mem::offset_of!(Self, $field)..])),* }
            }
        }
    )*};
}
pub(crate) use records;
