# How a pack's jobs are run. The caller sets `pack`, `architecture`, `emulator` and `total`,
# and defines `list_cards`.

say() { printf '%s\n' "$*" >&2; }
quit() { say "run.sh: $*"; exit 3; }
interrupted() { end_children $$; say "run.sh: interrupted. Run it again to go on."; exit "$1"; }

nl='
'
# emulated LAUNCHER NAME COMMAND...: puts the words of `emulator`, one a line, before the command.
emulated() {
  launcher=$1 at=$2 words=${emulator:+$nl$emulator}
  shift 2
  while [ -n "$words" ]; do
    set -- "${words##*"$nl"}" "$@"
    words=${words%"$nl"*}
  done
  "$launcher" "$at" "$@"
}

# seal FOLDER PATTERN: lists the digests of the files, which marks the folder as whole.
seal() {
  (cd "$1" && sha256sum $2 >.SHA256SUMS && mv .SHA256SUMS SHA256SUMS) ||
    quit "cannot write $1; the disk may be full."
}
is_sealed() { (cd "$1" && sha256sum -c SHA256SUMS) >/dev/null 2>&1; }

# identity FOLDER: prints what must not change between the parts of a run.
identity() {
  cat "$1/pack" "$1/system"
  cat "$1/cpuinfo" "$1"/*.out | while IFS= read -r line; do
    case $line in "model name"* | "CPU part"* | "# --device="*) printf '%s\n' "$line" ;; esac
  done
}

# start: describes the machine and its cards, or goes on with the run that did.
start() {
  trap 'interrupted 129' HUP
  trap 'interrupted 130' INT
  trap 'interrupted 143' TERM
  mkdir -p results && [ -w results ] || quit "cannot write $PWD/results."
  exec 6<results
  if has flock && ! flock -n 6; then
    say "run.sh: waiting for another run of this pack."
    flock 6 &
    wait $!
  fi
  chmod +x runtime/*/bin/* 2>/dev/null # An archive may have lost the modes.
  is_native=yes
  [ "$(uname -m)" = "$architecture" ] || is_native=
  [ -z "$is_native" ] && has "${emulator%%"$nl"*}" || emulator=

  rm -rf results/.machine && mkdir results/.machine || quit "cannot write $PWD/results."
  describe results/.machine
  echo "$pack" >results/.machine/pack
  echo "$(date +%s) $$" >results/.machine/started
  list_cards
  has flock || say "run.sh: this machine has no flock, so other runs are not kept off it."
  if is_sealed results/machine && [ -d results/jobs ]; then
    [ "$(identity results/machine)" = "$(identity results/.machine)" ] ||
      quit "results/ is from another machine, card or pack. Collect it, or remove it."
    rm -rf results/.machine
  else
    rm -rf results/machine && seal results/.machine '*' && mv results/.machine results/machine
  fi
  read -r started <results/machine/started
  count=0 unrun=0 lacking=
}

# card DRIVER NUMBER CHIP: sets `device` to the first card with that number (or UUID) and chip.
card() {
  device= number=-1 uris=
  while IFS= read -r line; do
    case $line in
    "# --device="*)
      uri=${line#*=} number=$((number + 1))
      uris="$uris $uri "
      [ -z "$3" ] || continue
      ;;
    "- gpu-arch-name: $3" | "- gpu-arch-name: $3:"*) ;;
    *) continue ;;
    esac
    case ${2:-$number} in "$number" | "${uri#*://}") [ -n "$device" ] || device=$uri chosen=$number ;; esac
  done <"results/machine/$1.out"
  if [ -z "$device" ]; then
    case $lacking in *"<$*>"*) ;; *)
      say "run.sh: IREE's runtime finds no $1${2:+:$2}${3:+ $3} device here."
      cat "results/machine/$1.err" >&2
      ;;
    esac
    lacking="$lacking<$*>"
    return 1
  fi
  # A driver may give every card one placeholder for a UUID.
  case $uris in *" $device "*" $device "* | *"://GPU-XX "*) device=$1://$chosen ;; esac
  lock=$device
  case $1 in local*) device=$1 lock=cpu ;; esac
}

# intact FILE...: each is named after its digest.
intact() {
  for file; do
    digest=${file#files/}
    digest=${digest%%.*}
    eval "known=\${intact_$digest:-}"
    [ -z "$known" ] || continue
    echo "$digest  $file" | sha256sum -c >/dev/null 2>&1 ||
      { echo "$file" >"$folder/damaged" && return 1; }
    eval "intact_$digest=yes"
  done
}

# Tells whether the job's results stand. A damaged file or a kill says nothing about IREE.
is_done() {
  is_sealed "$folder" && [ ! -e "$folder/damaged" ] && read -r about <"$folder/about" &&
    [ "$about" = "$pack $started $name" ] || return
  for file in "$folder"/*/*.end; do
    read -r status _ <"$file"
    case $status in 129 | 130 | 137 | 143) return 1 ;; esac
  done
}

# job NAME LABEL DRIVER NUMBER CHIP: runs the function job_NAME, unless an earlier run has.
job() {
  name=$1 label=$2 folder=results/jobs/$1 count=$((count + 1)) has_failed=
  shift 2
  if is_done; then
    say "[$count/$total] $label: done already"
    return
  fi
  card "$@" || { unrun=$((unrun + 1)) && return; }
  rm -rf "$folder" && mkdir -p "$folder" || quit "cannot write $folder."
  written='*/*'
  if "job_$name"; then
    ending=ran
  elif [ -e "$folder/damaged" ]; then
    ending="$(cat "$folder/damaged") is damaged; copy the pack again"
    written=damaged unrun=$((unrun + 1))
  else
    ending="a tool failed"
  fi
  release_locks
  printf '%s\n' "$pack $started $name" "$device" "$(date +%s)" >"$folder/about"
  seal "$folder" "about $written"
  say "[$count/$total] $label: $ending"
}

finish() {
  [ "$unrun" = 0 ] || quit "$unrun of $total jobs could not run."
  say "Now bring results/ back into the pack where it was made, and run: halo collect"
}

# hold shared|alone: waits in the background, where a signal is noticed.
hold() {
  release_locks
  open_locks "$lock" || quit "cannot use $locks; set HALO_LOCK_DIR."
  take_locks "$1" &
  wait $!
}

# call KEY KIND RESULTS: calls run_KEY, and writes each result to a file of that kind.
call() {
  key=$1 kind=$2 results=$3 index=0
  echoed=${4:-}
  set --
  for position in $echoed; do set -- "$@" "--output=@$folder/$key/$position.input"; done
  while [ "$index" -lt "$results" ]; do
    set -- "$@" "--output=@$folder/$key/$index.$kind"
    index=$((index + 1))
  done
  "run_$key" "$kind" "$@"
}

# check KEY RESULTS FITS_NPY ECHOED: for types that .npy lacks, one call prints them and one writes bytes.
check() {
  mkdir -p "$folder/$1"
  [ "$3" = yes ] && call "$1" npy "$2" "$4" && return
  case $3:$(tail -c 30000 "$folder/$1/npy.err" 2>/dev/null) in no:* | *"unsupported data encoding"*)
    "run_$1" types --output_max_element_count=1 && call "$1" bin "$2" "$4" && return
    ;;
  esac
  has_failed=yes # The job's other checks go on.
}

# trace KEY RESULTS: a traced run that fails is for halo to judge.
trace() {
  mkdir -p "$folder/$1"
  call "$1" trace "$2" || :
}

# take KEY: one more launch, of `repetitions` times `calls` after `warm_up` seconds.
take() {
  mkdir -p "$folder/$1"
  eval "taken=\$((\${taken_${name}_$1:-0} + 1)); taken_${name}_$1=\$taken"
  "time_$1" "time$taken"
}

# to_ns NUMBER UNIT: sets `whole` to a time as JSON spells it, in nanoseconds.
to_ns() {
  whole=0
  case $2 in '"ns"') power=0 ;; '"us"') power=3 ;; '"ms"') power=6 ;; '"s"') power=9 ;; *) return ;; esac
  case $1 in *[!0-9.e+-]* | [!0-9]*) return ;; esac
  case $1 in *e[-+][0-9][0-9]) set -- "${1%e*}" "${1#*e}" ;; *e*) return ;; *) set -- "$1" +00 ;; esac
  case $1 in *.*) fraction=${1#*.} ;; *) fraction= ;; esac
  whole=${1%.*}
  power=$((power ${2%??} (1${2#?} - 100)))
  while [ "$power" -gt 0 ]; do
    fraction=${fraction}0
    whole=$((whole * 10 + ${fraction%"${fraction#?}"})) fraction=${fraction#?} power=$((power - 1))
  done
  while [ "$power" -lt 0 ]; do whole=$((whole / 10)) power=$((power + 1)); done
}

# best FILE: sets `ns` to the least time of a repetition in a benchmark's JSON.
best() {
  ns= run_type= real_time=0 unit=
  while IFS=': ' read -r field value; do
    case $field in
    '"run_type"') run_type=${value%\}*} ;;
    '"real_time"') real_time=${value%\}*} ;;
    '"time_unit"') unit=${value%\}*} ;;
    esac
    case $field$value in *\}*) ;; *) continue ;; esac
    to_ns "$real_time" "$unit"
    [ "$run_type" != '"iteration"' ] || [ "$whole" = 0 ] || [ "${ns:-$whole}" -lt "$whole" ] || ns=$whole
    run_type=
  done <<END
$(tr ',{]' '\n\n\n' <"$1")
END
  [ -n "$ns" ]
}

# first KEY: the launch that finds how long a call takes, as `ns`.
first() {
  repetitions=$fewest_repetitions calls=1 warm_up=0
  take "$1" && best "$folder/$1/time$taken.out"
}

# calibrate OWN OTHER LAUNCH_NS MOST_REPETITIONS: sets `repetitions` and `calls` for a program whose
# call took OWN ns, as halo's `calibrated` does. OTHER is the time of what it is compared with.
calibrate() {
  slower=$(($1 > $2 ? $1 : $2)) faster=$(($1 < $2 ? $1 : $2))
  repetitions=$(($3 / slower))
  repetitions=$((repetitions < fewest_repetitions ? fewest_repetitions : repetitions))
  repetitions=$((repetitions > $4 ? $4 : repetitions))
  each=$((slower < far_apart * faster ? faster : $1))
  calls=$(((repetition_ns + each - 1) / each))
}

# Sets `now`, in hundredths of a second.
clock() {
  read -r now _ </proc/uptime
  now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# measure KEY LAUNCH_NS MOST_REPETITIONS WARM_UP LAUNCHES SPARE PATIENCE
# The spare launches confirm a time over its golden. They are left out if the first ones took longer
# than PATIENCE seconds, where that is given.
measure() {
  first "$1" || return
  calibrate "$ns" "$ns" "$2" "$3"
  clock
  warm_up=$4 left=$(($5 + $6)) since=$now
  while [ "$left" -gt 0 ]; do
    take "$1" || return
    left=$((left - 1))
    clock
    [ "$left" != "$6" ] || [ -z "$7" ] || [ $((now - since)) -le $(($7 * 100)) ] || break
  done
}

# alternate BASE HEAD LAUNCH_NS MOST_REPETITIONS WARM_UP BUDGET FEWEST_PAIRS OVERRUN ORDER
# Launches pairs until the budget, in hundredths of a second, is spent. Until there are enough for a
# verdict it may take OVERRUN budgets. Each digit of ORDER says which side of a pair goes first.
alternate() {
  clock
  since=$now pairs=0 order=$9
  first "$1" && base_ns=$ns && first "$2" && head_ns=$ns || return
  warm_up=$5
  while [ -n "$order" ]; do
    case $order in 0*) sides="base head" ;; *) sides="head base" ;; esac
    order=${order#?} pairs=$((pairs + 1))
    for side in $sides; do
      if [ "$side" = base ]; then
        calibrate "$base_ns" "$head_ns" "$3" "$4" && take "$1"
      else
        calibrate "$head_ns" "$base_ns" "$3" "$4" && take "$2"
      fi || has_failed=yes
    done
    [ -z "$has_failed" ] || return 1
    clock
    [ $((now - since)) -lt $(($6 * (pairs < $7 ? $8 : 1))) ] || break
  done
}
