//! The default model, which is downloaded once.

mod backoff;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use backoff::Backoff;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::tls::TlsConfig;

const FILE_NAME: &str = "yolo26n.onnx";
const SERVICE_CACHE_DIRECTORY: &str = "/var/cache/pisight";
const YOLO26N: Asset = Asset {
    url: "https://github.com/ultralytics/assets/releases/download/v8.4.0/yolo26n.onnx",
    size_bytes: 9_941_957,
    sha256: "2e947b787d9e787b93a16772a5f55b1d4d8c4d86f53146149c5d6a642442d6f7",
    timeout: Duration::from_secs(20),
};

struct Asset<'a> {
    url: &'a str,
    size_bytes: u64,
    sha256: &'a str,
    /// Applies to name resolution, to connecting and to each read.
    timeout: Duration,
}

/// Returns the model's path in the user's or the service's cache, if it is readable there.
pub fn find_cached_model() -> Option<PathBuf> {
    let mut candidate_paths =
        get_cache_path().into_iter().chain([Path::new(SERVICE_CACHE_DIRECTORY).join(FILE_NAME)]);
    candidate_paths.find(|path| YOLO26N.is_stored_at(path) && fs::File::open(path).is_ok())
}

/// Returns the model's path, and first downloads it if it is not cached.
pub fn fetch_model() -> Result<PathBuf> {
    let path = get_cache_path()?;
    if YOLO26N.is_stored_at(&path) {
        return Ok(path);
    }
    let result = match env::var_os("PISIGHT_OFFLINE") {
        Some(value) if !value.is_empty() && value != "0" => Err(anyhow!("PISIGHT_OFFLINE is set")),
        _ => YOLO26N.download(&path),
    };
    let url = YOLO26N.url;
    let hint =
        format!("fetch {url} some other way, and name the file with --model or PISIGHT_MODEL");
    result.map_err(|cause| anyhow!("cannot download the default model: {cause:#}; {hint}"))?;
    Ok(path)
}

fn get_cache_path() -> Result<PathBuf> {
    let service_directory =
        env::var_os("CACHE_DIRECTORY").and_then(|list| env::split_paths(&list).next());
    let get_user_directory = || Some(directories::BaseDirs::new()?.cache_dir().join("pisight"));
    let directory = service_directory
        .or_else(get_user_directory)
        .context("there is no cache directory; set HOME, or give --model")?;
    Ok(directory.join(FILE_NAME))
}

impl Asset<'_> {
    /// Only a verified file is stored, so comparing the length is sufficient.
    fn is_stored_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|file| file.len() == self.size_bytes)
    }

    fn download(&self, path: &Path) -> Result<()> {
        let backoff = Backoff::new(path);
        backoff.check_attempt_allowed()?;
        tracing::info!("downloading YOLO26n once; Ultralytics licenses it under the AGPL-3.0");
        let mut content = Vec::new();
        let result =
            self.receive_body(&mut content).and_then(|()| self.store_verified(&content, path));
        // A failure that transferred little, such as no network or a captive portal's page, can be
        // retried immediately.
        if result.is_ok() {
            backoff.reset_failures();
        } else if content.len() as u64 >= self.size_bytes.div_ceil(10)
            && let Err(error) = backoff.record_failure()
        {
            tracing::warn!("cannot record the failed download: {error}");
        }
        result
    }

    fn store_verified(&self, content: &[u8], path: &Path) -> Result<()> {
        let digest = hex::encode(Sha256::digest(content));
        ensure!(digest == self.sha256, "the download has SHA-256 {digest}, not {}", self.sha256);
        pisight_pipeline::atomic_file::write_durably(path, content)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Appends the response's body to `content`, which after an error holds the part received.
    fn receive_body(&self, content: &mut Vec<u8>) -> Result<()> {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crate::system::tls::create_crypto_provider());
        let agent = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_per_read(Some(self.timeout))
            .build()
            .new_agent();
        let body = agent.get(self.url).call()?.into_body().into_reader();
        let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(self.size_bytes).with_style(style);
        let bar =
            crate::system::logging::add_progress_bar(bar.with_finish(ProgressFinish::AndClear));
        bar.wrap_read(body.take(self.size_bytes + 1)).read_to_end(content)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// The digest of "abc", from FIPS 180-2.
    const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    const OK: &str = "200 OK\r\nContent-Length: 3\r\n\r\nabc";

    /// Starts a server that sends `responses` in order, and returns its URL. After a response that
    /// ends in `…`, it stalls.
    fn start_server(responses: &'static [&str]) -> (String, std::thread::JoinHandle<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/model.onnx", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            for response in responses {
                let (mut client, _) = listener.accept().unwrap();
                BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
                write!(client, "HTTP/1.1 {}", response.trim_end_matches('…')).unwrap();
                if response.ends_with('…') {
                    assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
                }
            }
        });
        (url, server)
    }

    /// Downloads "abc", and returns the result with the contents of every remaining file, except
    /// the backoff state.
    fn download_test_asset(
        responses: &'static [&str],
        timeout: Duration,
    ) -> (Result<()>, Vec<Vec<u8>>) {
        let (url, server) = start_server(responses);
        let directory = tempfile::tempdir().unwrap();
        let cache = directory.path().join("cache");
        let asset = Asset { url: &url, size_bytes: 3, sha256: ABC_SHA256, timeout };
        let result = asset.download(&cache.join("model.onnx"));
        assert_eq!(asset.is_stored_at(&cache.join("model.onnx")), result.is_ok());
        server.join().unwrap();
        Backoff::new(&cache.join("model.onnx")).reset_failures();
        let files = fs::read_dir(cache).into_iter().flatten();
        (result, files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect())
    }

    #[test]
    fn follows_redirect_and_stores_one_file() {
        const MOVED: &str =
            "302 Found\r\nLocation: /2\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
        let (result, files) = download_test_asset(&[MOVED, OK], YOLO26N.timeout);
        result.unwrap();
        assert_eq!(files, [b"abc"]);
    }

    #[test]
    fn stores_nothing_after_invalid_response() {
        for (response, expected) in [
            (&["200 OK\r\nContent-Length: 3\r\n\r\nabd"], "SHA-256"),
            (&["200 OK\r\nContent-Length: 22\r\n\r\n<p>Log in to Wi-Fi</p>"], "SHA-256"),
            (&["200 OK\r\nContent-Length: 3\r\n\r\nab"], "disconnected"),
            (&["404 Not Found\r\nContent-Length: 0\r\n\r\n"], "404"),
        ] {
            let (result, files) = download_test_asset(response, YOLO26N.timeout);
            let message = format!("{:#}", result.unwrap_err());
            assert!(message.contains(expected) && files.is_empty(), "{message}");
        }
    }

    #[test]
    fn backs_off_only_after_substantial_transfer() {
        const UNAVAILABLE: &str = "503 Unavailable\r\nContent-Length: 0\r\n\r\n";
        const SHORT_PAGE: &str = "200 OK\r\nContent-Length: 2\r\n\r\nhi";
        const CORRUPT: &str = "200 OK\r\nContent-Length: 3\r\n\r\nabd";
        let (url, server) = start_server(&[UNAVAILABLE, SHORT_PAGE, CORRUPT, OK]);
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("model.onnx");
        // A tenth of this size is more than `SHORT_PAGE`, and as much as `CORRUPT`.
        let asset = Asset { url: &url, size_bytes: 30, sha256: ABC_SHA256, ..YOLO26N };
        for expected in ["503", "SHA-256", "SHA-256", "next attempt", "next attempt"] {
            let message = format!("{:#}", asset.download(&path).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
        let state_path = path.with_added_extension("failures");
        assert_eq!(fs::read_to_string(&state_path).unwrap(), "1\n");
        fs::File::open(&state_path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        asset.download(&path).unwrap();
        assert!(!state_path.exists());
        server.join().unwrap();
    }

    #[test]
    fn times_out_on_unresponsive_server() {
        let (result, files) =
            download_test_asset(&["200 OK\r\nContent-Length: 3\r\n\r\na…"], Duration::from_secs(1));
        assert!(format!("{:#}", result.unwrap_err()).contains("timeout") && files.is_empty());
    }
}
