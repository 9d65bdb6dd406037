#!/bin/sh
# Terragrunt runs this in place of the engine.

if [ "$1" = furrow-locate ]; then
  pwd -P >"$FURROW_LOCATION"
  exit
fi

# The settings of a remote_state block must not reach Furrow's backend. Those of dependencies are left alone.
if [ "$1" = init ] && [ -n "$FURROW_KEEPS_STATE" ] && [ "$(pwd -P)" = "$(cat "$FURROW_LOCATION" 2>/dev/null)" ]; then
  for word; do
    shift
    case $word in
    -backend-config=* | -backend=false) ;;
    *) set -- "$@" "$word" ;;
    esac
  done
fi

exec "$FURROW_ENGINE" "$@"
