cores: all
# A killed run resumes by itself. kernelpipe holds its own lock on the results folder.
nolock: true
rerun-incomplete: true
scheduler: greedy
