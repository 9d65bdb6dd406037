//! Serves a mirror's contents to a git client. Nothing here can change a repository.

use std::fs::{self, File};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::command::{self, Git};
use crate::{Access, Address, Error, Mirror, Mirrors};

impl Mirror {
    /// Returns the first commit that an `upload_pack` request wants and that the mirror lacks.
    pub fn first_missing_commit(&self, request: &[u8]) -> Option<String> {
        let (request, repository) = (String::from_utf8_lossy(request), self.repository().ok()?);
        let mut wanted = request.split("want ").skip(1).filter_map(|rest| git2::Oid::from_str(rest.get(..40)?).ok());
        wanted.find(|&id| repository.find_object(id, None).is_err()).map(|id| id.to_string())
    }

    /// Answers one request of git's smart HTTP protocol. Without a `request`, it answers with the list of refs.
    pub fn upload_pack(
        self,
        request: Option<Vec<u8>>,
        is_version_2: bool,
    ) -> Result<impl AsyncRead + Send + use<>, Error> {
        let mut command = command::offline(&self.home.path, &self.path);
        command.args(["-c", "uploadpack.allowFilter=true", "-c", "uploadpack.allowAnySHA1InWant=true"]);
        command.args(["upload-pack", "--stateless-rpc"]).args(request.is_none().then_some("--advertise-refs")).arg(".");
        command.envs(is_version_2.then_some(("GIT_PROTOCOL", "version=2")));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let greeting: &[u8] =
            if request.is_none() && !is_version_2 { b"001e# service=git-upload-pack\n0000" } else { b"" };
        tokio::spawn(async move {
            _ = input.write_all(&request.unwrap_or_default()).await;
            drop(input);
            child.wait().await
        });
        Ok(greeting.chain(output))
    }
}

impl Mirrors {
    /// A Git LFS object of the repository, downloaded unless `owner` has it already.
    pub async fn lfs_object(
        &self,
        owner: &str,
        address: &Address,
        access: &Access,
        (oid, size): (&str, u64),
    ) -> Result<File, Error> {
        if oid.len() != 64 || !oid.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::Fetch("That is not the id of an LFS object.".into()));
        }
        // The objects get a repository of their own. It has no commits, and so no .lfsconfig that could send the
        // credentials elsewhere.
        let store = self.lock(&format!("{owner} lfs"), address).await?;
        let object = store.path.join("lfs/objects").join(&oid[..2]).join(&oid[2..4]).join(oid);
        if !object.exists() {
            let pointer = store.path.join("pointer");
            fs::write(
                &pointer,
                format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"),
            )?;
            // Most hosts supply their own header for the download and refuse a second one, so ours goes to their batch
            // address only. Azure DevOps supplies none, and it alone has no `.git` in its LFS address, so the second
            // scope covers its downloads.
            let bare = address.as_str().trim_end_matches('/').trim_end_matches(".git");
            let scopes = [format!("{bare}.git/info/lfs/objects/batch"), format!("{bare}/info/lfs")];
            let mut git = Git::start_scoped(&self.home, address, access, &scopes).await?;
            // Errors must not quote the answer, because the host can send git-lfs to any other address.
            git.may_quote = false;
            let mut smudge = git.command(&store.path);
            smudge.args(["-c", &format!("remote.origin.url={address}"), "lfs-object"]);
            git.run(smudge.stdin(File::open(pointer)?)).await?.map_err(Error::Fetch)?;
        }
        Ok(File::open(object)?)
    }
}
