# Squares numbers, one process each: console_xargs.sh COUNT
set -e
mkdir parts
seq 0 $(($1 - 1)) | xargs -P2 -I{} sh "$(dirname "$0")/square.sh" {} parts/{}.csv
seq -f 'parts/%.0f.csv' 0 $(($1 - 1)) | xargs awk 'NR == 1 || FNR > 1' > answer.csv
