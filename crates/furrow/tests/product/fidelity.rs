//! What applies from a clone applies through Furrow, with the same result.

use crate::support::*;

#[tokio::test]
async fn the_whole_repository_is_there_as_a_clone_would_have_it() {
    let server = Server::start().await;
    let host = GitHost::start(server.path("git"));
    let library = host.repo(
        "library",
        &[(
            "main.tf",
            r#"variable "folder" {}
               output "teams" { value = [for name in fileset(var.folder, "*.txt") : trimspace(file("${var.folder}/${name}"))] }"#,
        )],
    );
    let pinned = host.repo("pinned", &[("main.tf", r#"output "word" { value = "pinned" }"#)]);
    let code = format!(
        r#"
        variable "folder" {{}}
        module "library" {{
          source = "git::{}"
          folder = var.folder
        }}
        module "sibling" {{ source = "../../modules/sibling" }}
        module "pinned" {{ source = "../../vendor/pinned" }}
        resource "terraform_data" "script" {{
          provisioner "local-exec" {{ command = "../../bin/report" }}
        }}
        output "teams" {{ value = module.library.teams }}
        output "words" {{ value = [module.sibling.word, module.pinned.word, local.linked] }}
        output "place" {{ value = regex("[^/]+/[^/]+/[^/]+$", path.cwd) }}
        "#,
        library.url
    );
    let repo = host.repo(
        "infra",
        &[
            ("data/a.txt", "red\r\n"),
            ("data/b.txt", "grün\n"),
            ("modules/sibling/main.tf", r#"output "word" { value = "sibling" }"#),
            ("common.tf", r#"locals { linked = "linked" }"#),
            ("bin/report", "#!/bin/sh\necho \"on branch $(git branch --show-current)\"\n"),
            ("envs/my café/main.tf", &code),
            ("envs/my café/terraform.tfvars", "folder = \"../../data\"\r\n"),
        ],
    );
    repo.link("envs/my café/common.tf", "../../common.tf");
    repo.git(&["submodule", "--quiet", "add", &pinned.url, "vendor/pinned"]);
    repo.git(&["branch", "--move", "trunk"]);
    let commit = repo.commit(&[]);
    pinned.commit(&[("main.tf", r#"output "word" { value = "too new" }"#)]);

    for engine in ENGINES {
        let workspace =
            server.workspace(engine, &repo, json!({"engine": engine, "working-directory": "/envs/my café/"})).await;
        let run = workspace.apply().await;
        let wanted =
            json!({"teams": ["red", "grün"], "words": ["sibling", "pinned", "linked"], "place": "infra/envs/my café"});
        assert_eq!(workspace.outputs().await, wanted);
        assert_has(&run.log("apply").await, "on branch trunk");
        assert_eq!(run.attributes().await["commit-sha"], commit);
    }
}

#[tokio::test]
async fn what_the_plan_wrote_is_there_for_the_apply() {
    let server = Server::start().await;
    let code = r#"
        data "archive_file" "site" {
          type        = "zip"
          source_dir  = "../site"
          output_path = "../out/site.zip"
        }
        resource "terraform_data" "publish" {
          input = abspath(data.archive_file.site.output_path)
          provisioner "local-exec" { command = "sha256sum '${self.input}' | grep ${data.archive_file.site.output_sha256}" }
        }
        resource "random_id" "name" { byte_length = 4 }
        output "typed" { value = { list = [1, 0.5, "x", null], big = 9007199254740993, length = length(random_id.name.hex) } }
    "#;
    let repo = server.repo("site", &[(".gitignore", "out/\n"), ("site/index.html", "hi"), ("deploy/main.tf", code)]);
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine, "working-directory": "deploy"})).await;
        let run = workspace.apply().await;
        assert_lacks(&run.log("apply").await, "Initializing");
        let typed = json!({"list": [1, 0.5, "x", null], "big": 9007199254740993u64, "length": 8});
        assert_eq!(workspace.outputs().await["typed"], typed);
    }
}

#[tokio::test]
async fn a_run_is_bound_to_the_commit_that_its_reference_meant() {
    let server = Server::start().await;
    let says = |word: &str| format!(r#"output "word" {{ value = "{word}" }}"#);
    let repo = server.repo("infra", &[("main.tf", &says("tagged"))]);
    repo.git(&["tag", "--annotate", "--message=Release", "v0.0.1"]);
    let second = repo.commit(&[("main.tf", &says("second"))]);
    repo.commit(&[("main.tf", &says("third"))]);
    for (reference, word) in [("v0.0.1", "tagged"), (&second[..12], "second"), ("main", "third")] {
        let workspace = server.workspace(word, &repo, json!({"vcs-repo": {"branch": reference}})).await;
        let run = workspace.plan().await;
        if reference == "main" {
            repo.commit(&[("main.tf", &says("pushed after the plan"))]);
        }
        run.act("apply").await.json();
        run.reaching("applied").await;
        assert_eq!(workspace.outputs().await["word"], word);
    }
}

#[tokio::test]
async fn a_plan_whose_commit_was_pushed_over_is_refused() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", ECHO)]);
    let workspace = server.workspace("app", &repo, json!({})).await;
    let run = workspace.plan().await;
    repo.git(&["commit", "--quiet", "--amend", "--message=Rewritten"]);
    run.act("apply").await.json();
    assert_has(&run.failure("commit-gone").await, "nothing was applied");
    assert_eq!(workspace.state().await, "");
    assert_eq!(workspace.attributes().await["locked"], false);
}
