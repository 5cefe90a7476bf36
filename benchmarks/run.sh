#!/bin/sh
# Run the sweep NAME.toml afresh, and report it. The runs and the plot go to benchmarks/results/NAME.
set -e
cd "$(dirname "$0")"
[ -f "$1.toml" ] || { echo "Name one of:" $(ls ./*.toml | sed 's|./||; s|.toml||'); exit 2; }

if grep -q results/demos "$1.toml" && [ ! -d results/demos ]; then
    rlhp sweep demonstrators.toml results/demonstrators
    for run in results/demonstrators/env=*; do
        env=${run#*env=}
        for episodes in 5 10; do
            rlhp record "$run" "results/recording/${env%%,*}-$episodes.npz" --episodes $episodes | tail -n 1
        done
    done
    mv results/recording results/demos
fi
rm -rf "results/$1"
rlhp sweep "$1.toml" "results/$1"
rlhp report "results/$1" $(grep -q results/demos "$1.toml" && echo results/demonstrators)
