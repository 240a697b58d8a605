"""Add-ons that Helm installs and whose programs, played or real, run only while their pods do."""
