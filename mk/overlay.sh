#!/bin/sh
# overlay.sh FOLDER REQUIREMENTS BASE: makes FOLDER a Python environment with another PyTorch.
# It holds exactly those packages, and links to the rest of the environment BASE.
set -eu

folder=$1
requirements=$2
base=$3

exec 9>"$folder.lock"
flock 9

if ! "$folder/bin/python" -c '' 2>/dev/null || ! cmp -s "$requirements" "$folder/requirements.txt"; then
    echo "Installing the Python packages of $requirements into $folder"
    "$base/bin/python" -m venv --clear --without-pip "$folder"
    "$base/bin/python" -m pip --python "$folder/bin/python" install --quiet \
        --disable-pip-version-check --no-deps --no-cache-dir -r "$requirements"
    cp "$requirements" "$folder/requirements.txt"
fi

packages=$(echo "$folder"/lib/python3*/site-packages)
find "$packages" -maxdepth 1 -xtype l -delete
for entry in "$base"/lib/python3*/site-packages/*; do
    name=${entry##*/}
    case $name in
    # These belong to BASE's own PyTorch.
    torch* | functorch | triton* | cuda* | _cuda* | nvidia_* | setuptools-*) ;;
    *.dist-info) ls -d "$packages/${name%%-*}"-*.dist-info >/dev/null 2>&1 || ln -s "$entry" "$packages/$name" ;;
    *) test -e "$packages/$name" || ln -s "$entry" "$packages/$name" ;;
    esac
done
