//! Looks at 64 bytes at a time, with the best instructions that this processor has.
//!
//! Invariant for all `unsafe` here: a value of `Avx2` or `Avx512` exists only after the processor was seen to have
//! its features. `Portable` is their safe twin.

use wide::u8x16;

/// The operations that scanning needs. Bit `i` of a mask stands for byte `i` of a block.
pub trait Simd: Copy {
    /// Marks the bytes that equal `byte`.
    fn matches(self, block: &[u8; 64], byte: u8) -> u64;

    /// Marks the bytes that equal any of `bytes`.
    #[inline(always)]
    fn matches_any<const N: usize>(self, block: &[u8; 64], bytes: [u8; N]) -> u64 {
        let mut mask = 0;
        for byte in bytes {
            mask |= self.matches(block, byte);
        }
        mask
    }

    /// Sets each bit to the parity of itself and the bits below it.
    #[inline(always)]
    fn prefix_xor(self, mut mask: u64) -> u64 {
        for shift in [1, 2, 4, 8, 16, 32] {
            mask ^= mask << shift;
        }
        mask
    }

    /// Writes `base + i` for each set bit `i`, lowest first. What follows them in `out` is scrap.
    #[inline(always)]
    fn positions(self, mut mask: u64, base: u32, out: &mut [u32; 64]) {
        // Fixed groups cost a few useless writes and save a mispredicted branch in each block.
        for group in out.as_chunks_mut::<12>().0 {
            for slot in group {
                *slot = base + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                return;
            }
        }
        for slot in &mut out[60..] {
            *slot = base + mask.trailing_zeros();
            mask &= mask.wrapping_sub(1);
        }
    }
}

/// Work that is compiled once for each instruction set. Mark `run`, and all that it calls, `#[inline(always)]`.
pub trait Kernel {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub struct Level(Kind);

#[derive(Debug, Clone, Copy)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl Level {
    /// Every level that can run here, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let special = [x86::Avx512::detect().map(Kind::Avx512), x86::Avx2::detect().map(Kind::Avx2)];
        #[cfg(not(target_arch = "x86_64"))]
        let special: [Option<Kind>; 0] = [];
        special.into_iter().flatten().chain([Kind::Portable]).map(Self)
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Kind::Portable))
    }

    #[inline(always)]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.0 {
            Kind::Portable => portable(kernel),
            // SAFETY: see the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(simd) => unsafe { simd.run(kernel) },
            // SAFETY: see the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(simd) => unsafe { simd.run(kernel) },
        }
    }
}

/// Asks for the cache line that these bytes start in, where the processor has a way to.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it reads nothing that the program sees.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(bytes.as_ptr().cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

#[inline(never)]
fn portable<K: Kernel>(kernel: K) -> K::Output {
    kernel.run(Portable)
}

/// SSE2 on x86-64, NEON on Arm, plain loops elsewhere.
#[derive(Debug, Clone, Copy)]
struct Portable;

impl Simd for Portable {
    #[inline(always)]
    fn matches(self, block: &[u8; 64], byte: u8) -> u64 {
        self.matches_any(block, [byte])
    }

    #[inline(always)]
    fn matches_any<const N: usize>(self, block: &[u8; 64], bytes: [u8; N]) -> u64 {
        let mut mask = 0;
        for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
            let mut found = u8x16::splat(0);
            for byte in bytes {
                found |= u8x16::from_array(*lane).simd_eq(u8x16::splat(byte));
            }
            mask |= u64::from(found.to_bitmask()) << (16 * index);
        }
        mask
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Kernel, Simd};

    #[derive(Debug, Clone, Copy)]
    pub struct Avx2(());

    #[derive(Debug, Clone, Copy)]
    pub struct Avx512(Avx2);

    impl Avx2 {
        pub fn detect() -> Option<Self> {
            let present = is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("lzcnt")
                && is_x86_feature_detected!("popcnt")
                && is_x86_feature_detected!("pclmulqdq");
            present.then_some(Self(()))
        }

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,pclmulqdq")]
        pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
            kernel.run(self)
        }
    }

    impl Simd for Avx2 {
        #[inline(always)]
        fn matches(self, block: &[u8; 64], byte: u8) -> u64 {
            let [low, high]: [__m256i; 2] = bytemuck::cast(*block);
            // SAFETY: see the module's invariant.
            unsafe {
                let wanted = _mm256_set1_epi8(byte as i8);
                let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, wanted)) as u32;
                let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, wanted)) as u32;
                u64::from(low) | u64::from(high) << 32
            }
        }

        #[inline(always)]
        fn prefix_xor(self, mask: u64) -> u64 {
            // SAFETY: see the module's invariant.
            unsafe {
                _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_set_epi64x(0, mask as i64), _mm_set1_epi8(-1), 0)) as u64
            }
        }
    }

    impl Avx512 {
        pub fn detect() -> Option<Self> {
            let present = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512vbmi")
                && is_x86_feature_detected!("avx512vbmi2");
            Avx2::detect().filter(|_| present).map(Self)
        }

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,pclmulqdq")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2")]
        pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
            kernel.run(self)
        }
    }

    impl Simd for Avx512 {
        #[inline(always)]
        fn matches(self, block: &[u8; 64], byte: u8) -> u64 {
            // SAFETY: see the module's invariant.
            unsafe { _mm512_cmpeq_epi8_mask(bytemuck::cast(*block), _mm512_set1_epi8(byte as i8)) }
        }

        #[inline(always)]
        fn prefix_xor(self, mask: u64) -> u64 {
            self.0.prefix_xor(mask)
        }

        #[inline(always)]
        fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]) {
            const PLACES: [u8; 64] = {
                let (mut places, mut place) = ([0; 64], 0);
                while place < 64 {
                    places[place] = place as u8;
                    place += 1;
                }
                places
            };
            let count = mask.count_ones() as usize;
            // SAFETY: see the module's invariant.
            unsafe {
                let mut packed = _mm512_maskz_compress_epi8(mask, bytemuck::cast(PLACES));
                for (index, group) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                    let places = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed));
                    *group = bytemuck::cast(_mm512_add_epi32(places, _mm512_set1_epi32(base as i32)));
                    if count <= 16 * (index + 1) {
                        return;
                    }
                    packed = _mm512_alignr_epi32::<4>(packed, packed);
                }
            }
        }
    }
}
