//! What a static binary must avoid: it cannot safely load a shared library, since that brings in
//! the machine's C library beside its own, and the machine may have another version or none.

use anyhow::{Result, ensure};

const IS_STATIC: bool = cfg!(target_feature = "crt-static");

pub fn check_dac_can_load() -> Result<()> {
    ensure!(
        !IS_STATIC,
        "This sonde is linked statically, so it cannot load .NET's DAC, which reads dumps.\n\
         HINT: Take a dump with `sonde dotnet dump collect`, and read it with the sonde of the \
         .deb or of the image."
    );
    Ok(())
}

/// Keeps glibc to the name services that are built into it, whatever /etc/nsswitch.conf lists.
#[allow(unsafe_code)]
pub fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    if IS_STATIC && cfg!(target_env = "gnu") {
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are C strings, and no other thread has started.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
