"""The browser SDK: `script/` runs in the merchant's page, and `frame/` holds the card fields on the CDE's origin."""
