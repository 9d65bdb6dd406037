# Needs infracost on the executor's PATH, and INFRACOST_API_KEY as a sensitive variable.
steps:
  - type: plan
  - type: script
    name: Cost estimate
    may-fail: true
    run: |
      infracost diff --path "$FURROW_PLAN_JSON" --format json --out-file "$FURROW_COST"
      infracost output --path "$FURROW_COST" --format diff --no-color --out-file "$TMPDIR/cost.txt"
      { echo '~~~~'; cat "$TMPDIR/cost.txt"; echo '~~~~'; } > "$FURROW_REPORT"
  - type: apply
