# The console program of every contender: square.sh NUMBER OUTPUT
printf 'n,square\n%d,%d\n' "$1" "$(($1 * $1))" > "$2"
