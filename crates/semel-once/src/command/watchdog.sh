# shellcheck shell=sh disable=SC2086
# Reads whom to watch, then waits: a second line dismisses it, and the end of its input does not.
trap '' HUP INT QUIT TERM
read -r parent child || exit
# An id may pass to a stranger. A file that is open stays with its process, and cannot be read when that is gone.
command exec 3<"/proc/$parent/stat"
command exec 4<"/proc/$child/stat"
read -r _ && exit

if ! read -r self _ </proc/self/stat || [ "$self" != $$ ]; then
  kill -s KILL -- "-$parent" "$child"
  exit
fi

# All are stopped before any is killed, so that none starts another, or takes a dead writer for the end of its input.
kill -s STOP -- "-$parent"
found=' '
read -r _ <&3 && found="$found$parent "
read -r _ <&4 && found="$found$child "
kill -s STOP $found
before=
while [ "$found" != "$before" ]; do
  before=$found
  for folder in /proc/[0-9]*; do
    id=${folder#/proc/} field=
    case $found in *" $id "*) continue ;; esac
    while [ "$field" != PPid: ] && read -r field value; do :; done <"$folder/status"
    [ "$field" = PPid: ] || continue
    case $found in *" $value "*)
      kill -s STOP "$id"
      found="$found$id "
      ;;
    esac
  done
done
kill -s KILL -- "-$parent" $found
