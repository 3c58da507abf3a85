//! The files in `deploy/`.

use clap::Args;
use std::os::unix::fs::{MetadataExt, chown};

#[test]
fn compose_passes_every_server_setting() {
    // The image sets the first two, and the third names a file that would have to be mounted.
    const NOT_PASSED: [&str; 3] = ["POSTERN_LISTEN", "POSTERN_DATA_DIR", "POSTERN_CONFIG"];
    let compose: serde_json::Value =
        serde_saphyr::from_str(include_str!("../../../deploy/compose.yaml")).unwrap();
    let environment = compose["services"]["gateway"]["environment"]
        .as_object()
        .unwrap();
    let command = postern::config::Settings::augment_args(clap::Command::new("serve"));
    let names = command
        .get_arguments()
        .filter_map(|argument| argument.get_env()?.to_str());
    for name in names.chain([
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "OTEL_EXPORTER_OTLP_HEADERS",
        "OTEL_SERVICE_NAME",
    ]) {
        assert!(
            environment.contains_key(name) || NOT_PASSED.contains(&name),
            "compose.yaml does not pass {name}"
        );
    }
}

#[tokio::test]
#[ignore = "needs GNU chown, and checks ownership only as root"]
async fn the_systemd_unit_gives_restored_files_to_the_service_user() {
    const SERVICE_UID: u32 = 61_234;
    let root_directory = tempfile::tempdir().unwrap();
    // With `DynamicUser`, the state directory is a symlink into `private`.
    let private_directory = root_directory.path().join("private");
    let state_directory = root_directory.path().join("postern");
    std::fs::create_dir(&private_directory).unwrap();
    std::os::unix::fs::symlink(&private_directory, &state_directory).unwrap();
    let restored_file = state_directory.join("postern.db");
    std::fs::write(&restored_file, "").unwrap();
    if restored_file.metadata().unwrap().uid() == 0 {
        chown(&private_directory, Some(SERVICE_UID), Some(SERVICE_UID)).unwrap();
    }

    let unit = include_str!("../../../deploy/postern.service");
    let line = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStartPre=+"))
        .expect("a privileged ExecStartPre");
    let script = line.replace("/var/lib/postern", state_directory.to_str().unwrap());
    assert!(
        tokio::process::Command::new("sh")
            .args(["-c", &script])
            .status()
            .await
            .unwrap()
            .success()
    );
    assert_eq!(
        restored_file.metadata().unwrap().uid(),
        private_directory.metadata().unwrap().uid()
    );
}
