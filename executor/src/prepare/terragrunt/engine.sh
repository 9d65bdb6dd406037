#!/bin/sh
# Terragrunt runs this in place of the engine. FURROW_STEP tells what the executor has asked Terragrunt for.

here=$(pwd -P)
unit=$(cd "$FURROW_UNIT" && pwd -P)
case $here in
"$unit" | "$unit"/.terragrunt-cache/*) ;;
*)
  # Another unit, whose outputs this one depends on. The job's state is not its state.
  [ -n "$FURROW_KEEPS_STATE" ] && unset TF_HTTP_ADDRESS
  if [ "$1" = output ] && [ "$FURROW_STEP" = plan ]; then
    # Record the folder and the outputs, so that the executor can tell whether the plan was made from real ones.
    outputs=$("$FURROW_ENGINE" "$@") || exit
    printf '%s\n%s\n' "$here" "$outputs" >"$FURROW_RECORDS/dependency-$$" || exit
    printf '%s\n' "$outputs"
    exit
  fi
  exec "$FURROW_ENGINE" "$@"
  ;;
esac

if [ "$1" = init ]; then
  [ "$FURROW_STEP" = locate ] && echo "$here" >"$FURROW_RECORDS/location"
  # Terragrunt would initialize again before every command, the apply included.
  [ "$FURROW_STEP" = init ] || exit 0
  # The settings of a remote_state block must not reach Furrow's backend.
  for word; do
    shift
    case $FURROW_KEEPS_STATE:$word in
    yes:-backend-config=* | yes:-backend=false) ;;
    *) set -- "$@" "$word" ;;
    esac
  done
fi

exec "$FURROW_ENGINE" "$@"
