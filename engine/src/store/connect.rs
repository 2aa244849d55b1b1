//! A client for each bucket, set up from the cloud's usual environment variables.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use parking_lot::Mutex;

use super::{Cloud, Url};
use crate::{Error, Result, litter};

/// For one request, which may be a large part on a slow line.
const TIMEOUT: &str = "10 minutes";

/// Runs requests to their end, from any thread. Planning runs inside the engine's runtime, and so cannot wait for that.
pub(super) fn block_on<T: Send>(requests: impl Future<Output = Result<T>> + Send) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build());
    let _inside = RUNTIME.as_ref().map_err(Error::from_io)?.enter();
    futures::executor::block_on(tokio::task::unconstrained(requests))
}

/// Gives up as soon as the process is being stopped.
pub(super) async fn unless_abandoned<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    let mut requests = std::pin::pin!(requests);
    loop {
        litter::go_on()?;
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), &mut requests).await {
            return outcome;
        }
    }
}

fn azure_from_connection_string(mut builder: MicrosoftAzureBuilder) -> MicrosoftAzureBuilder {
    let text = std::env::var("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    for (name, value) in text.split(';').filter_map(|setting| setting.trim().split_once('=')) {
        let key = match name {
            "AccountName" => AzureConfigKey::AccountName,
            "AccountKey" => AzureConfigKey::AccessKey,
            "SharedAccessSignature" => AzureConfigKey::SasKey,
            "BlobEndpoint" => AzureConfigKey::Endpoint,
            "UseDevelopmentStorage" => AzureConfigKey::UseEmulator,
            _ => continue,
        };
        builder = builder.with_config(key, value);
    }
    // The names that Azure's own command line uses.
    for (name, key) in
        [("AZURE_STORAGE_ACCOUNT", AzureConfigKey::AccountName), ("AZURE_STORAGE_KEY", AzureConfigKey::AccessKey)]
    {
        if let (Ok(value), None) = (std::env::var(name), builder.get_config_value(&key)) {
            builder = builder.with_config(key, value);
        }
    }
    builder
}

fn connect(url: &Url) -> object_store::Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 7, ..RetryConfig::default() };
    // Whoever writes an endpoint with http:// means it.
    let is_plain = |endpoint: Option<String>| endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    Ok(match url.cloud {
        Cloud::S3 => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(&url.bucket).with_retry(retry);
            let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
            let allows_http = endpoints.iter().any(|key| is_plain(builder.get_config_value(key)));
            let builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), TIMEOUT);
            Arc::new(builder.with_allow_http(allows_http).build()?)
        }
        Cloud::Azure => {
            let builder = azure_from_connection_string(MicrosoftAzureBuilder::from_env());
            let allows_http = is_plain(builder.get_config_value(&AzureConfigKey::Endpoint));
            let builder = builder.with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), TIMEOUT);
            Arc::new(builder.with_container_name(&url.bucket).with_retry(retry).with_allow_http(allows_http).build()?)
        }
        Cloud::Google => {
            let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(&url.bucket).with_retry(retry);
            Arc::new(builder.with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), TIMEOUT).build()?)
        }
    })
}

pub(super) fn client(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    static CLIENTS: Mutex<BTreeMap<Url, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
    let (mut clients, bucket) = (CLIENTS.lock(), url.with_key(""));
    if !clients.contains_key(&bucket) {
        clients.insert(bucket.clone(), connect(url).map_err(|error| url.failure("connect to", &error))?);
    }
    Ok(clients[&bucket].clone())
}
