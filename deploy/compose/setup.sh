# Runs at every start, and does only what is left to do.
set -eu
TILLGATE_ADMIN_URL="postgresql://postgres:$(cat /passwords/postgres)@postgres:5432/postgres" tillgate init
for provider in card_a card_b upi_a upi_b; do
    printf '{"secret": "%s"}' "$(cat /passwords/sandbox)" | tillgate providers credentials set "$provider"
done
for name in operator1 operator2; do
    [ -e "$name.credential" ] || tillgate operators init "$name" --out "$name.credential"
done
