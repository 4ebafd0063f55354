//! The `admit` command.

// With GCC's unwinder linked in, the loader has one library to map and not two.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    admit_cli::main()
}
