//! From symbols to the names that people wrote.

use cpp_demangle::DemangleOptions;

/// Suffixes of copies that a compiler made of a whole function.
const COPY_SUFFIXES: [&str; 8] =
    ["cfi", "constprop", "isra", "lto_priv", "llvm", "localalias", "__uniq", "specialized"];
/// These stay in a name, without their numbers.
const PIECE_SUFFIXES: [&str; 2] = ["part", "cold"];

/// The name under which a function appears in traces: its symbol's, or else its place in the file.
pub fn function_name(symbol: &[u8], file_name: &str, address: u64) -> String {
    if symbol.is_empty() { format!("{file_name}+{address:#x}") } else { demangle(symbol) }
}

/// A C++, Rust or Fortran name without parameters. Anything else comes back as it is.
pub fn demangle(symbol: &[u8]) -> String {
    demangle_as(symbol, Spelling::default())
}

/// What to show of the types that a C++ symbol carries. Only those of templates have a return type.
#[derive(Clone, Copy, Default)]
pub struct Spelling {
    pub parameters: bool,
    pub return_type: bool,
}

pub fn demangle_as(symbol: &[u8], spelling: Spelling) -> String {
    let text = String::from_utf8_lossy(symbol);
    let text = text.split_once('@').map_or(&*text, |(name, _version)| name);
    if let Some(rust) = demangle_rust(text) {
        return rust;
    }
    let (base, suffixes) = text.split_once('.').filter(|(base, _)| !base.is_empty()).unwrap_or((text, ""));
    let plain = || plain_cpp_name(base).filter(|_| !spelling.parameters);
    let mut name = plain()
        .or_else(|| demangle_cpp(base, spelling))
        .or_else(|| demangle_fortran(base))
        .unwrap_or_else(|| base.to_owned());
    // A number after any other suffix tells functions apart, as in `._omp_fn.1`.
    let mut keeps_number = false;
    for word in suffixes.split('.').filter(|_| !suffixes.is_empty()) {
        let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
        if if is_number { keeps_number } else { !COPY_SUFFIXES.contains(&word) } {
            name.extend([".", word]);
        }
        keeps_number =
            if is_number { keeps_number } else { !COPY_SUFFIXES.contains(&word) && !PIECE_SUFFIXES.contains(&word) };
    }
    name
}

fn demangle_rust(symbol: &str) -> Option<String> {
    // Rust's older scheme is also valid C++; the hash tells them apart.
    let is_rust = symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h");
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rust)?))
}

/// A short cut for most C++ symbols, which are only identifiers in scopes. Parsing their parameters is what is slow.
fn plain_cpp_name(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_ZN")?;
    rest = rest.strip_prefix('K').unwrap_or(rest);
    let mut name = String::with_capacity(rest.len());
    loop {
        let (digits, after) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
        let (identifier, after) = after.split_at_checked(digits.parse().ok()?)?;
        name += if identifier.starts_with("_GLOBAL_") { return None } else { identifier };
        if after.starts_with('E') {
            return Some(name);
        }
        name += "::";
        rest = after;
    }
}

fn demangle_cpp(symbol: &str, spelling: Spelling) -> Option<String> {
    // Without the prefix, a C function called `f` or `i` would be read as a type.
    symbol.strip_prefix("_Z")?;
    let options = DemangleOptions::new();
    let options = if spelling.parameters { options } else { options.no_params() };
    let options = if spelling.return_type { options } else { options.no_return_type() };
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}

/// Module procedures of gfortran (`__m_MOD_p`), Intel Fortran (`m_mp_p_`) and flang (`_QMmPp`).
fn demangle_fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gnu().or_else(intel).or_else(flang).map(|(module, procedure)| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_the_parser() {
        let path = std::process::Command::new("g++").arg("-print-file-name=libstdc++.so").output().unwrap().stdout;
        let file = crate::MappedFile::open(str::from_utf8(&path).unwrap().trim().as_ref()).unwrap();
        let symbols = crate::function_symbols(&crate::Image::parse(&file).unwrap(), None);
        let symbols = symbols.iter().map(|symbol| str::from_utf8(symbol.name).unwrap());
        let mut taken = 0;
        for symbol in symbols.chain(["_ZN12_GLOBAL__N_11fEv", "_ZNK1a1bB5cxx11Ev", "_ZN1a9bEv", "_ZNE"]) {
            let Some(name) = plain_cpp_name(symbol) else { continue };
            assert_eq!(Some(name), demangle_cpp(symbol, Spelling::default()), "{symbol}");
            taken += 1;
        }
        assert!(taken > 20, "{taken}");
    }

    #[test]
    fn symbols_become_source_names() {
        for (symbol, name) in [
            ("f", "f"),
            ("_ZN6solver4Grid5relaxEdi", "solver::Grid::relax"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN6solver4Grid5relaxEdi.isra.0.cold", "solver::Grid::relax.cold"),
            ("lookup.constprop.0", "lookup"),
            ("lookup.part.3", "lookup.part"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_Z5relaxi._omp_fn.1", "relax._omp_fn.1"),
            ("_ZN4Grid5relaxEv._omp_fn.0.constprop.0.cold", "Grid::relax._omp_fn.0.cold"),
            ("_Z4pumpv.resume", "pump.resume"),
            (".omp_outlined..1", ".omp_outlined..1"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4work", "mycrate::work"),
            ("__physics_MOD_advance", "physics::advance"),
            ("physics_mp_advance_", "physics::advance"),
            ("_QMphysicsPadvance", "physics::advance"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
        let whole = Spelling { parameters: true, return_type: true };
        assert_eq!(demangle_as(b"_Z3maxIiET_S0_S0_", whole), "int max<int>(int, int)");
        assert_eq!(function_name(b"", "lua5.4", 0x1a20), "lua5.4+0x1a20");
    }
}
