"""FASTQ and FASTA, as Arrow batches that are cut straight out of the text."""
