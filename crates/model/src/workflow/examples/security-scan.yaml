# Needs trivy on the executor's PATH. A high or critical misconfiguration fails the run.
steps:
  - type: plan
  - type: script
    name: Security scan
    run: |
      # In an empty folder, no .trivyignore of the repository can silence it.
      cd "$(mktemp -d)"
      status=0
      trivy config --quiet --skip-check-update --skip-version-check --disable-telemetry \
        --severity HIGH,CRITICAL --exit-code 1 --output scan.txt "$FURROW_PLAN_JSON" || status=$?
      { echo '~~~~'; cat scan.txt; echo '~~~~'; } > "$FURROW_REPORT"
      cat scan.txt
      exit $status
  - type: apply
