fn main() {
    // `sqlx::migrate!` embeds the folder, and cannot see a file being added to it.
    println!("cargo::rerun-if-changed=../../migrations");
    // `cargo install --git` reads no .cargo/config.toml, and the macros would then connect to any DATABASE_URL.
    if std::env::var_os("SQLX_OFFLINE").is_none() {
        println!("cargo::rustc-env=SQLX_OFFLINE=true");
    }
}
